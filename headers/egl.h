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
typedef void *(*eglGetPlatformDisplayEXT)(unsigned platform, void *native, const int32_t *);

void glBindBuffer(unsigned target, unsigned buffer);
void glBindFramebuffer(unsigned target, unsigned framebuffer);
void glBindTexture(unsigned target, unsigned texture);
unsigned glCreateShader(unsigned type);
void glDeleteShader(unsigned shader);
unsigned glGetError(void);
void glGetIntegerv(unsigned name, int *values);
void glGetShaderSource(unsigned shader, int room, int *length, char *source);
const char *glGetString(unsigned name);
unsigned char glIsShader(unsigned shader);
void glShaderSource(unsigned shader, int count, const char **strings, const int *lengths);
void glUseProgram(unsigned program);
void glViewport(int x, int y, int width, int height);
