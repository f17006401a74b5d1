#include "tensorflow/c/c_api.h"

long TF_Add(long a, long b) { return a + b; }
