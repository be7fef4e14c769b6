// Compiled once for each instruction set, into the table that TABMKIT_KERNELS names.
// Nothing here may use the standard library's inline functions: see TABMKIT_INLINE.
#include "../kernels.hpp"

#include "activation.hpp"
#include "dense_product.hpp"
#include "row_products.hpp"
#include "updates.hpp"
#include "waves.hpp"

#ifdef TABMKIT_SPARSE
#include "sparse_product.hpp"
#endif

namespace tabmkit {
namespace {

#ifdef TABMKIT_BFLOAT16
using Format = Bfloat16;
#else
using Format = Float32;
#endif

void multiply(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
              unsigned flags, float* scratch) {
#ifdef TABMKIT_SPARSE
    // With fewer rows, packing the right operand costs more than the zeros save.
    if (flags & kSparseLeft && right.rows > 0 && out.rows >= 32 &&
        out.columns >= kLeastSparseColumns)
        return multiply_sparse(left, right, out, flags, scratch);
#endif
    if (right.rows > 0) return multiply_dense(Format{}, left, right, out, flags, scratch);
    if (flags & kAccumulate) return;
    for (Index i = 0; i < out.rows; i++)
        for (Index j = 0; j < out.columns; j += kLanes) store(&out(i, j), Vector{});
}

void multiply_roughly(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
                      unsigned flags, float* scratch, [[maybe_unused]] float left_bound,
                      [[maybe_unused]] float right_bound) {
#ifdef TABMKIT_FIXED16
    multiply_dense(Fixed16(left_bound, right_bound), left, right, out, flags, scratch);
#else
    multiply_dense(Format{}, left, right, out, flags, scratch);
#endif
}

}  // namespace

extern const Kernels TABMKIT_KERNELS = {
#ifdef TABMKIT_SPARSE
    true,
#else
    false,
#endif
    multiply,
    multiply_roughly,
    multiply_narrow,
    add_rows,
    add_rows_backward,
    adapt,
    adapt_backward,
    activate,
    activate_for_training,
    activate_backward,
    embed_waves,
    embed_waves_backward,
    blend,
    dot,
    adamw,
    muon_direction,
    muon_apply,
};

}  // namespace tabmkit
