#include "calendar.h"

#include <gtest/gtest.h>

TEST(IsLeapYear, EveryFourthYear) {
  EXPECT_TRUE(IsLeapYear(2024));
  EXPECT_FALSE(IsLeapYear(2023));
}

TEST(IsLeapYear, NotEveryCentury) { EXPECT_FALSE(IsLeapYear(1900)); }

TEST(IsLeapYear, EveryFourthCentury) { EXPECT_TRUE(IsLeapYear(2000)); }

TEST(DaysInYear, CountsTheLeapDay) {
  EXPECT_EQ(DaysInYear(2023), 365);
  EXPECT_EQ(DaysInYear(2000), 366);
}
