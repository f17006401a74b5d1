int Missing(int);

int main() { return Missing(1); }
