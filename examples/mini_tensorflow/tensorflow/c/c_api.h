#ifndef TENSORFLOW_C_C_API_H_
#define TENSORFLOW_C_C_API_H_

long TF_Add(long a, long b);

#endif
