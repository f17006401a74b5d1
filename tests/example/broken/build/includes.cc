#include "build/shared.h"

int main() {}
