#pragma once

int is_leap_year(int year);
int days_in_year(int year);
