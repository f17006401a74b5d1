#include <stdio.h>
#include <stdlib.h>

#include "calendar.h"

int main(int argc, char** argv) {
  int year = argc > 1 ? atoi(argv[1]) : 2000;
  printf("%d has %d days\n", year, days_in_year(year));
}
