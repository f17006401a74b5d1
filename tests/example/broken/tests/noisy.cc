#include <gtest/gtest.h>

TEST(Noisy, FailsTwice) {
  int answer = 41;
  EXPECT_EQ(answer, 42);
  EXPECT_GT(answer, 100);
}

TEST(Noisy, Talks) {
  for (int line = 0; line < 60; line++) printf("chatter %d\n", line);
}
