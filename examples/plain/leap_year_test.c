#include <assert.h>

#include "calendar.h"

int main(void) {
  assert(is_leap_year(2000));
  assert(!is_leap_year(1900));
}
