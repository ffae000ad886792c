// Copies large arrays to and from the memory that a card reads and writes. numpy's stores would
// each fetch their line of the cache first, and Python's threads take too long to hand work over.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <thread>

#include <pthread.h>
#include <sys/prctl.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kPiece = 32 << 10;
constexpr size_t kSharedBytes = 128 << 10;
constexpr size_t kWakingBytes = 512 << 10;  // a smaller copy ends before a helper is awake
constexpr unsigned kMostHelpers = 5;
constexpr auto kLeeway = 60us;  // before and after a copy is due, helpers look out for it

using Copy = void (*)(char* to, const char* from, size_t bytes);

void PlainCopy(char* to, const char* from, size_t bytes) { std::memcpy(to, from, bytes); }

#ifdef __x86_64__
// Returns how many bytes it copied. The destination is aligned to 64.
__attribute__((target("avx512f"))) size_t StreamLines(char* to, const char* from, size_t bytes) {
  size_t done = 0;
  for (; done + 64 <= bytes; done += 64) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + done), _mm512_loadu_si512(from + done));
  }
  _mm_sfence();
  _mm256_zeroupper();  // -O1 leaves it out, and all later SSE code on this thread would be slow
  return done;
}
#endif

void StreamingCopy(char* to, const char* from, size_t bytes) {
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

// In a loop, each copy follows the one before it after much the same pause as in the last turn.
class Rhythm {
 public:
  // Notes a copy that starts now. Returns when the next one is due, or a time long past.
  Clock::time_point Note(size_t kind) {
    const Clock::time_point now = Clock::now();
    Pause& ended = pauses_[last_];
    const Clock::duration length = now - start_;
    ended.steady = std::chrono::abs(length - ended.length) < kLeeway;
    ended.length = length;
    start_ = now;
    last_ = kind % pauses_.size();
    return pauses_[last_].steady ? now + pauses_[last_].length : Clock::time_point();
  }

 private:
  struct Pause {
    Clock::duration length;
    bool steady;
  };
  std::array<Pause, 61> pauses_{};  // after each kind of copy; kinds that collide only lose time
  size_t last_ = 0;
  Clock::time_point start_;
};

// Threads that sleep between copies. Waking takes as long as a copy, so they get up ahead of one
// that is due. The caller takes pieces too, and never waits for a helper to wake.
class Helpers {
 public:
  Helpers() {
    for (unsigned i = 0; i < std::min(std::thread::hardware_concurrency() / 2, kMostHelpers); ++i) {
      pthread_t thread;
      pthread_create(&thread, nullptr, Serve, this);  // if it fails, the others do more
    }
  }

  void Share(Copy copy, char* to, const char* from, size_t bytes) {
    std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return copy(to, from, bytes);
    copy_ = copy;
    to_ = to;
    from_ = from;
    bytes_ = bytes;
    unfinished_ = (bytes + kPiece - 1) / kPiece;
    const Clock::time_point due = rhythm_.Note(bytes + (copy == PlainCopy));
    {
      std::lock_guard lock(sleep_);
      due_ = due;
      untaken_ = unfinished_.load();
    }
    if (bytes >= kWakingBytes || due != Clock::time_point()) news_.notify_all();
    TakePieces();
    while (unfinished_) std::this_thread::yield();
  }

 private:
  void TakePieces() {
    for (size_t count = untaken_; count; count = untaken_) {
      if (!untaken_.compare_exchange_weak(count, count - 1)) continue;
      const size_t start = (count - 1) * kPiece;
      copy_(to_ + start, from_ + start, std::min(kPiece, bytes_ - start));
      --unfinished_;
    }
  }

  // Returns at once around the time when a copy is due.
  void Rest() {
    if (std::chrono::abs(Clock::now() - due_.load()) < kLeeway) return std::this_thread::yield();
    std::unique_lock lock(sleep_);
    if (untaken_) return;
    if (Clock::now() < due_.load()) {
      news_.wait_until(lock, due_.load() - kLeeway);
    } else {
      news_.wait(lock);
    }
  }

  static void* Serve(void* self) {
    Helpers& helpers = *static_cast<Helpers*>(self);
    prctl(PR_SET_NAME, "tflite-gpu-copy");
    prctl(PR_SET_TIMERSLACK, 1);  // or this thread's sleeps end 50 microseconds late
    while (true) {
      helpers.TakePieces();
      helpers.Rest();
    }
  }

  std::mutex turn_, sleep_;
  std::condition_variable news_;
  Rhythm rhythm_;
  std::atomic<Clock::time_point> due_{Clock::time_point()};  // GCC 9 has no default for it
  std::atomic<size_t> untaken_ = 0, unfinished_ = 0;
  // The copy at hand, which stays the same while a thread has a piece of it.
  Copy copy_;
  char* to_;
  const char* from_;
  size_t bytes_;
};

void Run(Copy copy, char* to, const char* from, size_t bytes) {
  if (bytes < kSharedBytes) return copy(to, from, bytes);
  static Helpers* helpers = new Helpers;  // never freed, as its threads sleep through the exit
  helpers->Share(copy, to, from, bytes);
}
}  // namespace

extern "C" void TfLiteGpuDelegateCopyToCard(char* to, const char* from, size_t bytes) {
  Run(StreamingCopy, to, from, bytes);
}

extern "C" void TfLiteGpuDelegateCopyFromCard(char* to, const char* from, size_t bytes) {
  Run(PlainCopy, to, from, bytes);
}
