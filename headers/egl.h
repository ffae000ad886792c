/* EGL 1.4 and the few OpenGL ES calls that we make ourselves. Handles are void pointers. */

unsigned eglBindAPI(unsigned api);
unsigned eglChooseConfig(void *display, const int32_t *attributes, void **configs, int32_t room,
                         int32_t *count);
void *eglCreateContext(void *display, void *config, void *share, const int32_t *attributes);
unsigned eglDestroyContext(void *display, void *context);
void *eglGetCurrentContext(void);
void *eglGetCurrentDisplay(void);
void *eglGetCurrentSurface(int32_t which);
int32_t eglGetError(void);
void *eglGetProcAddress(const char *name);
unsigned eglInitialize(void *display, int32_t *major, int32_t *minor);
unsigned eglMakeCurrent(void *display, void *draw, void *read, void *context);
unsigned eglQueryAPI(void);
unsigned eglReleaseThread(void);

typedef unsigned (*eglQueryDevicesEXT)(int32_t room, void **devices, int32_t *count);
typedef const char *(*eglQueryDeviceStringEXT)(void *device, int32_t name);
typedef void *(*eglGetPlatformDisplayEXT)(unsigned platform, void *native, const int32_t *);
typedef void (*glBufferStorageEXT)(unsigned target, intptr_t size, const void *, unsigned flags);
typedef void (*glMaxShaderCompilerThreadsKHR)(unsigned count);

void glAttachShader(unsigned program, unsigned shader);
void glBindBuffer(unsigned target, unsigned buffer);
void glBindFramebuffer(unsigned target, unsigned framebuffer);
void glBindTexture(unsigned target, unsigned texture);
void glBufferData(unsigned target, intptr_t size, const void *data, unsigned usage);
unsigned glClientWaitSync(void *sync, unsigned flags, uint64_t nanoseconds);
void glCompileShader(unsigned shader);
unsigned glCreateProgram(void);
unsigned glCreateShader(unsigned type);
void glDeleteBuffers(int count, const unsigned *buffers);
void glDeleteProgram(unsigned program);
void glDeleteShader(unsigned shader);
void glDeleteSync(void *sync);
void glDispatchComputeIndirect(intptr_t offset);
void *glFenceSync(unsigned condition, unsigned flags);
void glFinish(void);
void glGenBuffers(int count, unsigned *buffers);
unsigned glGetError(void);
void glGetIntegerv(unsigned name, int *values);
void glGetProgramInfoLog(unsigned program, int room, int *length, char *log);
void glGetProgramiv(unsigned program, unsigned name, int *value);
void glGetShaderInfoLog(unsigned shader, int room, int *length, char *log);
void glGetShaderSource(unsigned shader, int room, int *length, char *source);
const char *glGetString(unsigned name);
unsigned char glIsShader(unsigned shader);
void glLinkProgram(unsigned program);
void *glMapBufferRange(unsigned target, intptr_t offset, intptr_t size, unsigned access);
void glShaderSource(unsigned shader, int count, const char **strings, const int *lengths);
void glUseProgram(unsigned program);
void glViewport(int x, int y, int width, int height);
