#pragma once

bool IsLeapYear(int year);
int DaysInYear(int year);
