/* The GPU delegate's C interface. */

typedef struct {
  int32_t is_precision_loss_allowed;
  int32_t inference_preference;
  int32_t inference_priority1;
  int32_t inference_priority2;
  int32_t inference_priority3;
  int64_t experimental_flags;
  int32_t max_delegated_partitions;
  const char *serialization_dir;
  const char *model_token;
} TfLiteGpuDelegateOptionsV2;

TfLiteDelegate *TfLiteGpuDelegateV2Create(const TfLiteGpuDelegateOptionsV2 *);
void TfLiteGpuDelegateV2Delete(TfLiteDelegate *);

/* Only our build has these: see native/. */
typedef struct {
  uintptr_t program;
  const char *name;
  int groups[3];
  int threads;
  size_t constant_bytes;
  void (*write_constants)(void *unused, int id, void *destination);
  int id;
} TfLiteGpuKernel;

int TfLiteGpuDelegateHookVersion(void);
void TfLiteGpuDelegateSetLogger(void (*)(int, const char *));
void TfLiteGpuDelegateCopyToCard(char *to, const char *from, size_t bytes);
void TfLiteGpuDelegateCopyFromCard(char *to, const char *from, size_t bytes);
void TfLiteGpuDelegateUseOpenCl(void *device, void *context);
