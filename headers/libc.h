/* From glibc. */

void *malloc(size_t);
void _exit(int);
int on_exit(void *handler, void *argument);
