#include "tools/check.h"

int main(void) {
  CHECK_EQ("multiplies", 6 * 7, 42);
  return finish("passing_test");
}
