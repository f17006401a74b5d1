#include "tensorflow/c/c_api.h"
#include "tools/check.h"

int main(void) {
  CHECK_EQ("adds", TF_Add(1, 2), 3);
  CHECK_EQ("adds_negatives", TF_Add(-4, 1), -3);
  return finish("c_api_test");
}
