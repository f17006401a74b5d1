#include <gtest/gtest.h>

TEST(Runs, NotTheSecond) { EXPECT_STRNE(getenv("TEST_RUN_NUMBER"), "2"); }

TEST(Runs, Always) {}
