#include "losses.hpp"

#include <cmath>

#include "memory.hpp"

namespace tabmkit {
namespace {

constexpr float kLargestLog = 36;  // as in objectives.py
constexpr float kWalk = 2;         // as in objectives/survival.py
constexpr Index kMostTerms = Index{1} << 24;

// Replaces logits by probabilities, and returns the logarithm of the true class's.
float softmax(Span<float> x, Index true_class) {
    const float largest = *std::max_element(x.data, x.data + x.size);
    const float true_logit = x[true_class] - largest;
    float total = 0;
    // The floor keeps exp off its slow path for results that underflow.
    for (Index j = 0; j < x.size; j++) total += x[j] = std::exp(std::max(x[j] - largest, -40.f));
    for (Index j = 0; j < x.size; j++) x[j] /= total;
    return true_logit - std::log(total);
}

float log_loss(Span<float> outputs, Index true_class) {
    const float loss = -softmax(outputs, true_class);
    outputs[true_class] -= 1;
    return loss;
}

float brier(Span<float> p, Index true_class) {
    softmax(p, true_class);
    float loss = 0, mean_error = 0;
    for (Index j = 0; j < p.size; j++) {
        const float error = p[j] - (j == true_class);
        loss += error * error;
        mean_error += p[j] * error;
    }
    for (Index j = 0; j < p.size; j++) p[j] *= 2 * (p[j] - (j == true_class) - mean_error);
    return loss;
}

float squared_error(float& output, float target, float) {
    const float error = output - target;
    output = 2 * error;
    return error * error;
}

float absolute_error(float& output, float target, float) {
    const float error = output - target;
    output = float((error > 0) - (error < 0));
    return std::abs(error);
}

float huber(float& output, float target, float) {
    const float error = output - target;
    output = std::clamp(error, -1.f, 1.f);
    return output * (error - output / 2);
}

float pinball(float& output, float target, float quantile) {
    const float error = output - target;
    output = error > 0 ? 1 - quantile : -quantile;
    return output * error;
}

// The Tweedie deviance of the mean exp(output). Beyond the clamp, the gradient is that at it.
float deviance(float& output, float target, float power) {
    const float x = std::clamp(output, -kLargestLog, kLargestLog), a = 1 - power, b = 2 - power;
    const float pull = target * std::exp(a * x), push = std::exp(b * x);
    output = 2 * (push - pull);
    if (b == 0) return 2 * (pull - 1 + x - std::log(target));
    if (a == 0) return 2 * (push - pull + (target > 0 ? target * (std::log(target) - x) : 0));
    return 2 * (push / b - pull / a + std::pow(target, b) / (a * b));
}

// Returns softplus(x), and replaces x by its derivative.
float softplus(float& x) {
    const float small = std::exp(std::max(-std::abs(x), -40.f));
    const float value = std::max(x, 0.f) + std::log1p(small);
    x = (x > 0 ? 1 : small) / (1 + small);
    return value;
}

// Of one label's logit. Its gradient is sigmoid(output) - target, or 0 if the label is missing.
float binary_cross_entropy(float& output, float target, float) {
    if (std::isnan(target)) return output = 0;
    const float logit = output, loss = softplus(output) - target * logit;
    output -= target;
    return loss;
}

// Of an event in its interval, or of surviving until censored: see objectives/survival.py.
float survival(Span<float> x, Span<const float> labels) {
    const Index n = x.size - 1;
    const float step = kWalk / float(n), position = labels[1];
    const float event = labels[0] > 0 ? std::max(std::ceil(position), 1.f) : 0;  // its interval
    float walk = 0, mean = 0, loss = 0, total = 0, later = 0;
    for (Index j = 1; j <= n; j++) mean += (x[j] = walk += step * x[j]) / float(n);
    for (Index j = 1; j <= n; j++) {
        const float is_event = event == float(j), logit = x[0] + x[j] - mean;
        const float at_risk = std::clamp(std::max(event, position) - float(j - 1), 0.f, 1.f);
        if (at_risk > 0) loss += at_risk * softplus(x[j] = logit) - is_event * logit;
        total += x[j] = at_risk * x[j] - is_event;
    }
    for (Index j = n; j > 0; j--) x[j] = step * (later += x[j] - total / float(n));
    x[0] = total;
    return loss;
}

}  // namespace

Loss::Loss(const std::string& name, std::vector<float> quantiles, float power, Head head)
    : quantiles_(std::move(quantiles)), power_(power), head_(head) {
    if (name == "log_loss") of_class_ = log_loss;
    if (name == "brier") of_class_ = brier;
    if (name == "binary_cross_entropy") of_value_ = binary_cross_entropy;
    if (name == "mse") of_value_ = squared_error;
    if (name == "mae") of_value_ = absolute_error;
    if (name == "huber") of_value_ = huber;
    if (name == "quantile") of_value_ = pinball;
    if (name == "poisson" || name == "gamma" || name == "tweedie") of_value_ = deviance;
    if (name == "survival") of_row_ = survival;
    require(of_class_ || of_value_ || of_row_, "The loss is unknown.");
    require(quantiles_.empty() != (of_value_ == pinball), "Only a quantile loss has levels.");
    require(of_value_ != deviance || (1 <= power && power <= 2), "The power is out of range.");
    require(0 <= std::min(head.n_moved, head.n_ramps) &&
                std::max(head.n_moved, head.n_ramps) <= kMostTerms &&
                (head.n_moved > 0 || head.n_ramps == 0),
            "The head's size is out of range.");
}

void Loss::check(const Targets& targets, Index n_rows, Index d_out) const {
    const Index n_quantiles = Index(quantiles_.size()), n_outputs = d_out - head_.n_slopes();
    const Index n_targets = of_row_ ? 2 : of_class_ || n_quantiles ? 1 : n_outputs;
    require(head_.n_moved <= n_outputs && (!of_class_ || !head_.n_moved || n_outputs == 2),
            "The head does not fit the outputs.");
    require(of_class_ && !head_.n_moved
                ? targets.classes.size == n_rows
                : targets.values.rows == n_rows &&
                      targets.values.columns == n_targets + head_.n_terms() &&
                      (n_quantiles == 0 || n_quantiles == n_outputs),
            "The targets do not fit the loss, the rows or the outputs.");
}

float Loss::differentiate(Span<float> outputs, const Targets& targets, Index row) const {
    const auto [n_moved, n_ramps] = head_;
    if (n_moved == 0) return differentiate_plain(outputs, targets, row);
    const Index n_outputs = outputs.size - head_.n_slopes();
    const auto values = targets.values.row(row);
    const auto shifts = values.slice(values.size - head_.n_terms(), n_moved);
    const auto ramps = values.slice(values.size - n_ramps, n_ramps);
    const auto moved = outputs.slice(n_outputs - n_moved, n_moved);
    const Matrix<float> slopes{outputs.data + n_outputs, n_moved, n_ramps, n_ramps};
    for (Index j = 0; j < n_moved; j++) {
        moved[j] += shifts[j];
        for (Index r = 0; r < n_ramps; r++) moved[j] += softplus(slopes(j, r)) * ramps[r];
    }
    const float loss = differentiate_plain(outputs.slice(0, n_outputs), targets, row);
    for (Index j = 0; j < n_moved; j++)
        for (Index r = 0; r < n_ramps; r++) slopes(j, r) *= ramps[r] * moved[j];
    return loss;
}

float Loss::differentiate_plain(Span<float> outputs, const Targets& targets, Index row) const {
    if (of_class_) {
        const Index label = head_.n_moved ? targets.values(row, 0) > 0 : targets.classes[row];
        return of_class_(outputs, checked_index(label, outputs.size, "A class is out of range."));
    }
    if (of_row_) return of_row_(outputs, targets.values.row(row));
    float total = 0;
    for (Index j = 0; j < outputs.size; j++) {
        total += quantiles_.empty() ? of_value_(outputs[j], targets.values(row, j), power_)
                                    : of_value_(outputs[j], targets.values(row, 0), quantiles_[j]);
        outputs[j] /= float(outputs.size);
    }
    return total / float(outputs.size);
}

}  // namespace tabmkit
