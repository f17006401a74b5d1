#!/bin/sh
# With no year, the program says how to call it.
./days 2>&1 | grep "Usage: days YEAR"
