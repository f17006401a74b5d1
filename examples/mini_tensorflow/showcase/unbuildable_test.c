int main(void) {
  int shape[] = {2, 3};
  return shape[0] * shape[1] != size;
}
