// Copies an input into memory that only a card will read. numpy's stores would each fetch their
// line of the cache first, and it has no way to avoid that.
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>

// Returns how many bytes it copied. The destination is aligned to 64.
__attribute__((target("avx512f"))) static size_t StreamLines(char* to, const char* from,
                                                             size_t bytes) {
  size_t done = 0;
  for (; done + 64 <= bytes; done += 64) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + done), _mm512_loadu_si512(from + done));
  }
  _mm_sfence();
  _mm256_zeroupper();  // -O1 leaves it out, and all later SSE code on this thread would be slow
  return done;
}
#endif

extern "C" void TfLiteGpuDelegateStreamingCopy(char* to, const char* from, size_t bytes) {
  size_t done = 0;
#ifdef __x86_64__
  const size_t head = -reinterpret_cast<uintptr_t>(to) % 64;
  if (head < bytes && __builtin_cpu_supports("avx512f")) {
    std::memcpy(to, from, head);
    done = head + StreamLines(to + head, from + head, bytes - head);
  }
#endif
  std::memcpy(to + done, from + done, bytes - done);
}
