#include <gtest/gtest.h>

class Square : public testing::TestWithParam<int> {};

TEST_P(Square, IsSmall) { EXPECT_LT(GetParam() * GetParam(), 25); }

INSTANTIATE_TEST_SUITE_P(To20, Square, testing::Range(0, 20));
