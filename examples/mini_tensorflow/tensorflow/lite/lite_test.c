#include "tensorflow/c/c_api.h"
#include "tools/check.h"

int main(void) {
  CHECK_EQ("adds_zero", TF_Add(7, 0), 7);
  return finish("lite_test");
}
