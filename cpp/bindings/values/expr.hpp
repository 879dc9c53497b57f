// The Python type of symbolic values. On the worlds engine a model holds Python numbers, NumPy
// scalars and NumPy arrays, and a symbolic value behaves as the one that it stands for.
#pragma once

#include <span>
#include <string_view>

#include "bindings/bindings.hpp"
#include "worldfork/graph/recorder.hpp"

namespace worldfork::bindings {

/// Stands for a NumPy scalar. A plain `Expr` of rank zero stands for a Python number. They differ
/// on booleans: `True + True` is 2, and `np.True_ + np.True_` is true.
struct NumpyScalar : Expr {};

/// As `from_expr`, for the result of a NumPy function.
nb::object from_numpy(Expr value);
/// An elementwise operation as NumPy's ufunc does it.
Expr numpy_elementwise(Op op, std::span<const Expr* const> operands);

/// Whether it holds an integer too large for a double to have kept its last digits.
bool is_rounded(const Expr& x);
/// Abandons the recording if whole numbers are to meet of which one is a latent, and another too
/// large for a double.
void refuse_rounded(std::span<const Expr* const> operands);
void refuse_rounded(std::span<const Expr> operands);

/// Abandons the recording of `value`, naming the model's line. `reason` says what the model did.
[[noreturn]] void refuse(const Expr& value, std::string_view reason);
/// The recorder of the running model; the recording of `value` is abandoned if there is none.
Recorder& recorder_of(const Expr& value);
/// The tape of the model being recorded on this thread, or null.
std::shared_ptr<Tape> recording_tape();
/// As `Recorder::bounds`, outside a recording too.
Interval bounds_of(const Expr& value);
/// Where the innermost frame stands that is not of this library or a numerical one.
Location model_location();
/// "model.py:12: the model ", then `reason`, unless it arose inside another library.
std::string at_model_line(std::string_view reason);

}  // namespace worldfork::bindings
