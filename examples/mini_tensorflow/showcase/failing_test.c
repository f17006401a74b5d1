#include "tools/check.h"

static long mean(long a, long b) { return a / 2 + b / 2; }

int main(void) {
  CHECK_EQ("mean_of_even_numbers", mean(2, 4), 3);
  CHECK_EQ("mean_of_odd_numbers", mean(3, 5), 4);
  return finish("failing_test");
}
