// Typed columns to a network's inputs: the rules of tabmkit.features's `Encoder`.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "one_hot.hpp"

namespace tabmkit {

// Of one column, or of two: a - b, or with a balance a / (a + balance * b).
struct Curve {
    std::vector<Index> columns;
    std::vector<double> knots, values;
    double if_missing, balance;
};

struct Lookup {
    std::vector<Index> columns;
    std::vector<std::int64_t> keys;
    std::vector<float> values;  // (keys + 1, width)
    Index width;
};

struct Flag {
    Index column;
    double threshold;
    std::array<Code, 3> codes;  // at or below, above, missing
};

struct Levels {
    Index column;
    std::vector<Code> codes;  // the last serves unseen levels
};

class Encoder {
  public:
    void add(Curve curve);
    void add(Lookup lookup);
    void add(Flag flag);
    void add(Levels levels);

    void transform(Matrix<const double> numbers, Matrix<const Code> codes, Matrix<float> numeric,
                   Matrix<Code> categorical) const;

  private:
    std::vector<Curve> curves_;
    std::vector<Lookup> lookups_;
    std::vector<Flag> flags_;
    std::vector<Levels> levels_;
    Index n_numeric_ = 0;
};

}  // namespace tabmkit
