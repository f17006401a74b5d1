// A very small test library. Each CHECK_EQ is one case in the JUnit report.
#include <stdio.h>
#include <stdlib.h>

#define CHECK_EQ(name, actual, expected) check_eq(name, actual, expected, __FILE__, __LINE__)

static char report[1 << 14];
static int report_size, cases, failures;

static void check_eq(const char* name, long actual, long expected, const char* file, int line) {
  char failure[256] = "";
  cases++;
  if (actual == expected) {
    printf("ok %s\n", name);
  } else {
    failures++;
    printf("%s:%d: %s: expected %ld, got %ld\n", file, line, name, expected, actual);
    snprintf(failure, sizeof failure, "<failure message='expected %ld, got %ld'>%s:%d</failure>",
             expected, actual, file, line);
  }
  if (report_size >= (int)sizeof report) abort();
  report_size += snprintf(report + report_size, sizeof report - report_size,
                          "<testcase name='%s' classname='%s' file='%s' line='%d'>%s</testcase>\n",
                          name, file, file, line, failure);
}

// Writes the report where Bazel asks for it, and returns the exit code.
static int finish(const char* suite) {
  const char* path = getenv("XML_OUTPUT_FILE");
  FILE* xml = path ? fopen(path, "w") : NULL;
  if (xml) {
    fprintf(xml, "<testsuites><testsuite name='%s' tests='%d' failures='%d'>\n%s</testsuite></testsuites>\n",
            suite, cases, failures, report);
    fclose(xml);
  }
  return failures > 0;
}
