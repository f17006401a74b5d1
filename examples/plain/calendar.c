#include "calendar.h"

int is_leap_year(int year) { return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0); }

int days_in_year(int year) { return 365 + is_leap_year(year); }
