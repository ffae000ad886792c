// Looks up each EGL and GLES function at its first call, in place of linking the loaders.
#pragma once

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl31.h>

void* FindGlFunction(const char* name);

#define LAZY_GL(name)                                                                   \
  ([] {                                                                                 \
    static const auto found = reinterpret_cast<decltype(&name)>(FindGlFunction(#name)); \
    return found;                                                                       \
  }())

#include "lazy_gl_redirects.h"
