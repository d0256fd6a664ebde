// The least of XLA's foreign function interface, without the standard library, which is slow to compile.
#include <sched.h>

#include "xla/ffi/api/c_api.h"

typedef long long Index;

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index round_up(Index count, Index unit) { return (count + unit - 1) / unit * unit; }
INLINE void copy(float* to, const float* from, Index count) { __builtin_memcpy(to, from, 4 * count); }
INLINE void clear(float* to, Index count) { __builtin_memset(to, 0, 4 * count); }

// A call's arguments and then its results, for one of the `parts` that run side by side.
struct Call {
  void* arrays[16];
  const int64_t *shapes[16], *settings;
  Index part, parts;

  template <typename Item = float>
  Item* data(int n) const { return (Item*)arrays[n]; }
  Index size(int n, int axis) const { return shapes[n][axis]; }
  // This part's stretch of `count` things.
  Index begin(Index count) const { return count * part / parts; }
  Index end(Index count) const { return count * (part + 1) / parts; }
};

// Floats that are aligned for vectors, until the end of a scope. Ask `lacking` before using any.
// A thread keeps its blocks until it ends, as malloc is slow on the heap that a compiler leaves behind.
struct Memory {
  struct Block {
    char* start;
    Index count;
    ~Block() { __builtin_free(start); }
  };
  static inline thread_local Block blocks[12];
  static inline thread_local int taken;
  static inline thread_local bool lacking;
  float* items;

  explicit Memory(Index count) {
    Block& block = blocks[taken++];
    if (!block.start || block.count < count) {
      __builtin_free(block.start);
      block.start = (char*)__builtin_calloc(4 * count + 64, 1), block.count = count;
    }
    lacking |= !block.start;
    items = (float*)(block.start + (-(Index)block.start & 63));
  }
  ~Memory() { taken--; }
};

struct Zeros : Memory {
  explicit Zeros(Index count) : Memory(count) { if (items) clear(items, count); }
};

// One task for each part of each member that `vmap` has put on the arrays' first axes.
// The caller takes tasks too, so it never waits for a thread that has not started. The last to leave frees this.
struct Tasks {
  void (*kernel)(const Call&);
  XLA_FFI_Buffer* buffers[16];
  const int64_t* settings;
  int arrays, mapped, holders;
  bool lacking;
  Index parts, count, next, done;

  void run(Index task) {
    Call call{{}, {}, settings, task % parts, parts};
    for (int n = 0; n < arrays; n++) {
      const XLA_FFI_Buffer& buffer = *buffers[n];
      Index stride = buffer.dtype == XLA_FFI_DataType_PRED ? 1 : 4, offset = 0, member = task / parts;
      for (int axis = buffer.rank - 1; axis >= 0; stride *= buffer.dims[axis--]) {
        if (axis >= mapped) continue;
        const Index members = buffers[arrays - 1]->dims[axis];
        offset += member % members % buffer.dims[axis] * stride, member /= members;
      }
      call.arrays[n] = (char*)buffer.data + offset, call.shapes[n] = buffer.dims + mapped;
    }
    Memory::lacking = false;
    kernel(call);
    if (Memory::lacking) __atomic_store_n(&lacking, true, __ATOMIC_RELAXED);
  }
  void work() {
    for (Index task; (task = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < count;)
      run(task), __atomic_fetch_add(&done, 1, __ATOMIC_RELEASE);
  }
  void leave() {
    if (!__atomic_sub_fetch(&holders, 1, __ATOMIC_ACQ_REL)) __builtin_free(this);
  }
};

static XLA_FFI_Error* out_of_memory(const XLA_FFI_Api* api) {
  XLA_FFI_Error_Create_Args error{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, "Out of memory in a kernel",
                                  XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
  return api->XLA_FFI_Error_Create(&error);
}

static XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*kernel)(const Call&)) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    auto& version = ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata->api_version;
    version.major_version = XLA_FFI_API_MAJOR, version.minor_version = XLA_FFI_API_MINOR;
    return nullptr;
  }
  Tasks* const tasks = (Tasks*)__builtin_calloc(1, sizeof(Tasks));
  if (!tasks) return out_of_memory(frame->api);
  for (int n = 0; n < frame->args.size; n++) tasks->buffers[tasks->arrays++] = (XLA_FFI_Buffer*)frame->args.args[n];
  for (int n = 0; n < frame->rets.size; n++) tasks->buffers[tasks->arrays++] = (XLA_FFI_Buffer*)frame->rets.rets[n];
  // Attributes come by name, so `settings` is the last: the parts, the first argument's rank, and the kernel's own.
  const auto* settings = (const int64_t*)((XLA_FFI_Array*)frame->attrs.attrs[frame->attrs.size - 1])->data;
  tasks->kernel = kernel, tasks->settings = settings + 2, tasks->mapped = tasks->buffers[0]->rank - settings[1];
  tasks->holders = tasks->count = tasks->parts = settings[0];
  for (int axis = 0; axis < tasks->mapped; axis++) tasks->count *= tasks->buffers[tasks->arrays - 1]->dims[axis];
  for (int helper = 1; helper < settings[0]; helper++) {
    auto help = [](void* tasks) { ((Tasks*)tasks)->work(), ((Tasks*)tasks)->leave(); };
    XLA_FFI_ThreadPool_Schedule_Args asked{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr, frame->ctx, help, tasks};
    if (XLA_FFI_Error* no_pool = frame->api->XLA_FFI_ThreadPool_Schedule(&asked)) {
      XLA_FFI_Error_Destroy_Args unwanted{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, no_pool};
      frame->api->XLA_FFI_Error_Destroy(&unwanted), __atomic_sub_fetch(&tasks->holders, 1, __ATOMIC_RELAXED);
    }
  }
  tasks->work();
  while (__atomic_load_n(&tasks->done, __ATOMIC_ACQUIRE) < tasks->count) sched_yield();
  const bool lacking = tasks->lacking;
  tasks->leave();
  return lacking ? out_of_memory(frame->api) : nullptr;
}

#define ENTRY(name, kernel) extern "C" XLA_FFI_Error* name(XLA_FFI_CallFrame* frame) { return handle(frame, kernel); }
