#include <algorithm>
#include <vector>

struct Point {};

void Sort(std::vector<Point>& points) {
  std::sort(points.begin(), points.end());
}
