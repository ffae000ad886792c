#include "lazy_gl.h"

#include <dlfcn.h>

namespace {
// Zero is the failure value of EGL's functions, so a missing loader becomes the delegate's error.
void* Fail() { return nullptr; }
}  // namespace

void* FindGlFunction(const char* name) {
  void* loader = dlopen(name[0] == 'e' ? "libEGL.so.1" : "libGLESv2.so.2", RTLD_NOW);
  void* found = loader ? dlsym(loader, name) : nullptr;
  return found ? found : reinterpret_cast<void*>(&Fail);
}
