// The Python module. Python owns the arrays: nanobind checks their types and strides, the classes
// check their shapes and every index, and the objects here keep them alive.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "encoder.hpp"
#include "instruction_sets.hpp"
#include "trainer.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tabmkit {
namespace {

template <class T, int Axes>
using Array = nb::ndarray<T, nb::ndim<Axes>, nb::c_contig, nb::device::cpu>;
using Flat = Array<float, 1>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class T>
Span<T> span(const Array<T, 1>& array) {
    return {array.data(), Index(array.shape(0))};
}

template <class T>
Matrix<T> matrix(const Array<T, 2>& array) {
    return {array.data(), Index(array.shape(0)), Index(array.shape(1)), Index(array.shape(1))};
}

template <class T, class... Traits>
std::vector<T> copied(const nb::ndarray<const T, Traits...>& array) {
    return {array.data(), array.data() + array.size()};
}

struct BoundNetwork {
    BoundNetwork(const Layout& layout, Flat flat, const std::string& isa)
        : values(flat), network(layout, span(flat), kernels_named(isa)) {}

    Flat values;
    Network network;
};

struct BoundRows {
    TrainingRows views() const {
        return {{matrix(numeric), matrix(codes)},
                {classes ? span(*classes) : Span<const std::int64_t>{},
                 targets ? matrix(*targets) : Matrix<const float>{}},
                weights ? span(*weights) : Span<const float>{}};
    }

    Array<const float, 2> numeric;
    Array<const Code, 2> codes;
    std::optional<Array<const std::int64_t, 1>> classes;
    std::optional<Array<const float, 2>> targets;
    std::optional<Array<const float, 1>> weights;
};

struct BoundTrainer {
    BoundTrainer(BoundNetwork& bound, Array<float, 2> state_array, BoundRows bound_rows, Loss loss,
                 float dropout, std::uint64_t seed, OptimizerSettings settings, ThreadPool& pool)
        : state(state_array),
          rows(std::move(bound_rows)),
          trainer(bound.network, matrix(state), rows.views(), std::move(loss), dropout, seed,
                  std::move(settings), pool) {}

    Array<float, 2> state;
    BoundRows rows;
    Trainer trainer;
};

// For the tests of each instruction set's product.
void multiply(const std::string& isa, const Array<const float, 2>& left_array,
              const Array<const float, 2>& right_array, const Array<float, 2>& out_array,
              unsigned flags) {
    const auto left = matrix(left_array), right = matrix(right_array);
    const auto out = matrix(out_array);
    const bool is_transposed = flags & kTransposeLeft;
    require(left.rows == (is_transposed ? right.rows : out.rows) &&
                left.columns == padded(is_transposed ? out.rows : right.rows) &&
                right.columns == out.columns && out.columns == padded(out.columns),
            "The matrices do not fit together, or are not padded.");
    kernels_named(isa).multiply(left, right, out, flags,
                                Buffer(1, kProductScratchFloats).all().data);
}

void bind_layout(nb::module_& module) {
    nb::enum_<EmbeddingKind>(module, "EmbeddingKind")
        .value("none", EmbeddingKind::none)
        .value("piecewise", EmbeddingKind::piecewise)
        .value("cosine", EmbeddingKind::cosine);
    nb::class_<BlockShape>(module, "BlockShape")
        .def(nb::init<Index, bool, bool, bool, bool>(), "width"_a, "has_r"_a, "has_s"_a,
             "has_member_weights"_a, "has_member_biases"_a);
    nb::class_<Layout>(module, "Layout")
        .def(
            "__init__",
            [](Layout* self, Index k, Index n_numeric, EmbeddingKind embedding, Index d_embedding,
               std::vector<std::vector<float>> edges, std::vector<Index> cardinalities,
               std::vector<BlockShape> blocks, Index d_out) {
                new (self) Layout({k, n_numeric, embedding, d_embedding, std::move(edges),
                                   std::move(cardinalities), std::move(blocks), d_out});
            },
            "k"_a, "n_numeric"_a, "embedding"_a, "d_embedding"_a, "edges"_a, "cardinalities"_a,
            "blocks"_a, "d_out"_a)
        .def_ro("size", &Layout::size)
        .def("tensors", [](const Layout& layout) {
            nb::dict tensors;
            for (const Tensor& t : layout.tensors)
                tensors[t.name.c_str()] =
                    nb::make_tuple(t.offset, t.copies, t.rows, t.columns, padded(t.columns));
            return tensors;
        });
}

void bind_threads(nb::module_& module) {
    nb::register_exception_translator([](const std::exception_ptr& error, void*) {
        try {
            std::rethrow_exception(error);
        } catch (const Interrupted&) {
            PyErr_SetNone(PyExc_KeyboardInterrupt);
        }
    });
    nb::class_<ThreadPool>(module, "ThreadPool")
        .def("__init__",
             [](ThreadPool* self, Index size) {
                 new (self) ThreadPool(size, [] {
                     const nb::gil_scoped_acquire lock;
                     if (PyErr_CheckSignals() != 0) throw nb::python_error();
                 });
             })
        .def_prop_ro("size", &ThreadPool::size)
        .def_rw("record", &ThreadPool::record)
        .def("close", &ThreadPool::close)
        .def("occupy", &ThreadPool::occupy)
        .def("interrupt", &ThreadPool::interrupt);
}

void bind_prediction(nb::module_& module) {
    nb::class_<BoundNetwork>(module, "Network")
        .def(nb::init<const Layout&, Flat, const std::string&>(), "layout"_a,
             "values"_a.noconvert(), "isa"_a)
        .def("refresh", [](BoundNetwork& self) { self.network.refresh(); })
        .def(
            "predict",
            [](const BoundNetwork& self, const Array<const float, 2>& numeric,
               const Array<const Code, 2>& codes, const Array<float, 2>& out, ThreadPool* pool) {
                predict(self.network, {matrix(numeric), matrix(codes)}, matrix(out), pool);
            },
            "numeric"_a, "codes"_a, "out"_a.noconvert(), "pool"_a = nb::none(), Unlocked());

    using Doubles = Array<const double, 1>;
    nb::class_<Encoder>(module, "Encoder")
        .def(nb::init<>())
        .def("add_curve",
             [](Encoder& self, std::vector<Index> columns, Doubles knots, Doubles values,
                double if_missing, double balance) {
                 self.add(Curve{columns, copied(knots), copied(values), if_missing, balance});
             })
        .def("add_lookup",
             [](Encoder& self, std::vector<Index> columns, Array<const std::int64_t, 1> keys,
                Array<const float, 2> values) {
                 self.add(Lookup{columns, copied(keys), copied(values), Index(values.shape(1))});
             })
        .def("add_flag",
             [](Encoder& self, Index column, double threshold, std::array<Code, 3> codes) {
                 self.add(Flag{column, threshold, codes});
             })
        .def("add_levels",
             [](Encoder& self, Index column, Array<const Code, 1> codes) {
                 self.add(Levels{column, copied(codes)});
             })
        .def(
            "transform",
            [](const Encoder& self, const Array<const double, 2>& numbers,
               const Array<const Code, 2>& codes, const Array<float, 2>& numeric,
               const Array<Code, 2>& categorical) {
                self.transform(matrix(numbers), matrix(codes), matrix(numeric),
                               matrix(categorical));
            },
            "numbers"_a, "codes"_a, "numeric"_a.noconvert(), "categorical"_a.noconvert(),
            Unlocked());
}

void bind_training(nb::module_& module) {
    nb::class_<Head>(module, "Head").def(nb::init<Index, Index>(), "n_moved"_a, "n_ramps"_a);
    nb::class_<Loss>(module, "Loss")
        .def(nb::init<const std::string&, std::vector<float>, float, Head>(), "name"_a,
             "quantiles"_a, "power"_a = 0.f, "head"_a = Head{});
    // Without conversion, since a copy would not see the rows that streaming writes later.
    nb::class_<BoundRows>(module, "Rows")
        .def(nb::init<decltype(BoundRows::numeric), decltype(BoundRows::codes),
                      decltype(BoundRows::classes), decltype(BoundRows::targets),
                      decltype(BoundRows::weights)>(),
             "numeric"_a.noconvert(), "codes"_a.noconvert(), "classes"_a.noconvert() = nb::none(),
             "targets"_a.noconvert() = nb::none(), "weights"_a.noconvert() = nb::none());
    nb::class_<Treatment>(module, "Treatment")
        .def(nb::init<float, Index, float>(), "muon_decay"_a, "muon_rows"_a, "adamw_decay"_a);
    nb::class_<OptimizerSettings>(module, "OptimizerSettings")
        .def(nb::init<std::vector<Treatment>, float, float, Index, std::vector<Round>, float>(),
             "treatments"_a, "learning_rate"_a, "gradient_clip"_a, "average_steps"_a,
             "muon_rounds"_a, "muon_rate_ratio"_a);
    nb::class_<BoundTrainer>(module, "Trainer")
        .def(nb::init<BoundNetwork&, Array<float, 2>, BoundRows, Loss, float, std::uint64_t,
                      OptimizerSettings, ThreadPool&>(),
             "network"_a, "state"_a.noconvert(), "rows"_a, "loss"_a, "dropout"_a, "seed"_a,
             "settings"_a, "pool"_a, nb::keep_alive<1, 2>(), nb::keep_alive<1, 9>())
        .def(
            "note_new_rows",
            [](BoundTrainer& self) { self.trainer.backpropagation.note_new_rows(); }, Unlocked())
        .def(
            "run",
            [](BoundTrainer& self, const Array<const std::int32_t, 2>& orders, Index start,
               Index batch_size, Index first_step, const std::vector<float>& rate_factors,
               double seconds) {
                return self.trainer.run(matrix(orders), start, batch_size, first_step, rate_factors,
                                        seconds);
            },
            "orders"_a, "start"_a, "batch_size"_a, "first_step"_a, "rate_factors"_a, "seconds"_a,
            Unlocked())
        .def(
            "compute_gradients",
            [](BoundTrainer& self, const Array<const std::int32_t, 2>& batch, std::uint64_t step) {
                return self.trainer.backpropagation.run(matrix(batch), step);
            },
            "batch"_a, "step"_a, Unlocked());
}

}  // namespace
}  // namespace tabmkit

NB_MODULE(_core, module) {
    using namespace tabmkit;
    // A model that a program still holds when it ends is no fault to print a report about.
    nb::set_leak_warnings(false);
    module.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (const auto& set : supported_instruction_sets()) names.push_back(set.name);
        return names;
    });
    module.def("multiply", multiply, "isa"_a, "left"_a, "right"_a, "out"_a.noconvert(), "flags"_a);
    module.def("is_amd", is_amd);
    bind_layout(module);
    bind_threads(module);
    bind_prediction(module);
    bind_training(module);
}
