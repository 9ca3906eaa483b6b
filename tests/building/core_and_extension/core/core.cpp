#include "answer.h"

int core_answer() { return ANSWER; }
