#include <cstdio>
#include <cstdlib>

#include "calendar.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("Usage: days YEAR\n", stderr);
    return 2;
  }
  std::printf("%d\n", DaysInYear(std::atoi(argv[1])));
}
