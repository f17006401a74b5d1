#include <gtest/gtest.h>

int ReadPastTheEnd(const int* numbers, int size) {
  return numbers[size];
}

TEST(Heap, Overflows) {
  int* numbers = new int[4]();
  EXPECT_EQ(ReadPastTheEnd(numbers, 4), 0);
}
