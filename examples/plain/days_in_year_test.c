#include <assert.h>

#include "calendar.h"

int main(void) {
  assert(days_in_year(2023) == 365);
  assert(days_in_year(2024) == 366);
}
