#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include "tensorflow/c/c_api.h"

// Declared here, so that the build needs libbz2 but not its headers.
const char* BZ2_bzlibVersion(void);

static PyObject* add(PyObject* self, PyObject* args) {
  long a, b;
  if (!PyArg_ParseTuple(args, "ll", &a, &b)) return NULL;
  return PyLong_FromLong(TF_Add(a, b));
}

static PyObject* bzip2_version(PyObject* self, PyObject* unused) {
  return PyUnicode_FromString(BZ2_bzlibVersion());
}

static PyMethodDef methods[] = {
    {"add", add, METH_VARARGS, "Add two integers."},
    {"bzip2_version", bzip2_version, METH_NOARGS, "The version of the linked libbz2."},
    {NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_methods = methods};

PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&module); }
