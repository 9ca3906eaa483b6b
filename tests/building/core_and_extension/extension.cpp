#include <c10/core/DefaultDtype.h>

int core_answer();

extern "C" int answer() { return c10::get_default_dtype_as_scalartype() == c10::ScalarType::Float ? core_answer() : 0; }
