// Runs kernel calls that arrive on standard input. See emulated.py for the other end.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST 40
#define EIGHT(type) type, type, type, type, type, type, type, type
#define FROM(array, i) array[i], array[i + 1], array[i + 2], array[i + 3], array[i + 4], array[i + 5], array[i + 6], array[i + 7]

// aarch64 passes floating-point arguments apart from the others, so this one type fits every kernel.
typedef void Kernel(EIGHT(double), EIGHT(long), EIGHT(long), EIGHT(long), EIGHT(long), EIGHT(long));

typedef struct {
  char name[64];
  double reals[8];
  long sizes[MOST], values[MOST], buffer_of[MOST];  // a value is an offset into its buffer, if it has one
} Call;

int main(int count, char **arguments) {
  void *library = dlopen(arguments[1], RTLD_NOW);
  if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
  for (Call call; fread(&call, sizeof call, 1, stdin); fflush(stdout)) {
    char *buffers[MOST];
    for (int i = 0; i < MOST; i++) {
      buffers[i] = malloc(call.sizes[i] + 1);
      if (call.sizes[i] && !fread(buffers[i], call.sizes[i], 1, stdin)) return 1;
    }
    long *v = call.values;
    for (int i = 0; i < MOST; i++) v[i] += call.buffer_of[i] < 0 ? 0 : (long)buffers[call.buffer_of[i]];
    ((Kernel *)dlsym(library, call.name))(FROM(call.reals, 0), FROM(v, 0), FROM(v, 8), FROM(v, 16), FROM(v, 24), FROM(v, 32));
    for (int i = 0; i < MOST; i++) fwrite(buffers[i], call.sizes[i], 1, stdout), free(buffers[i]);
  }
}
