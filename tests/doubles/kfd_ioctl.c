// The driver's requests: memory, events and queues. The rest succeed and do nothing.
#include "kfd.h"

#include <errno.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// A GPU's id is this plus its node.
enum { FIRST_GPU_ID = 1000, MAX_NODES = 8, MAX_PINNED = 4096, ANY_OFFSET = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t event_set = PTHREAD_COND_INITIALIZER;
static struct event {
  bool used, set, resets_itself;
  int waiters;
  // One more than how often it has been set.
  uint64_t age;
} events[KFD_SIGNAL_EVENT_LIMIT];
// Host memory that a GPU sees at another address.
static struct pinned {
  uint64_t gpu, host, bytes, handle;
} pinned[MAX_PINNED];
static int pinned_count;

static void set_event(uint32_t id) {
  struct event *event = &events[id % KFD_SIGNAL_EVENT_LIMIT];
  event->set = !event->resets_itself || !event->waiters;
  event->age++;
  pthread_cond_broadcast(&event_set);
}

void interrupt(uint32_t event) {
  pthread_mutex_lock(&lock);
  set_event(event);
  pthread_mutex_unlock(&lock);
}

void *host_address(uint64_t address) {
  pthread_mutex_lock(&lock);
  struct pinned *found = pinned;
  while (found < pinned + pinned_count && address - found->gpu >= found->bytes) found++;
  if (found < pinned + pinned_count) address += found->host - found->gpu;
  pthread_mutex_unlock(&lock);
  return (void *)address;
}

static int allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *memory) {
  static uint64_t handles;
  memory->handle = ++handles;
  if (memory->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR && memory->va_addr != memory->mmap_offset) {
    if (pinned_count == MAX_PINNED) return ENOMEM;
    pinned[pinned_count++] = (struct pinned){memory->va_addr, memory->mmap_offset, memory->size, memory->handle};
  }
  memory->mmap_offset = ANY_OFFSET;
  return 0;
}

static int release(struct kfd_ioctl_free_memory_of_gpu_args *memory) {
  for (int index = 0; index < pinned_count; index++)
    if (pinned[index].handle == memory->handle) pinned[index] = pinned[--pinned_count];
  return 0;
}

static int create_event(struct kfd_ioctl_create_event_args *event) {
  uint32_t id = 1;
  while (id < KFD_SIGNAL_EVENT_LIMIT && events[id].used) id++;
  if (id == KFD_SIGNAL_EVENT_LIMIT) return ENOSPC;
  events[id] = (struct event){.used = true, .age = 1, .resets_itself = event->auto_reset};
  event->event_id = event->event_slot_index = event->event_trigger_data = id;
  event->event_page_offset = ANY_OFFSET;
  return 0;
}

// From version 1.14 of the interface, a waiter may say what age it saw last, and learns the new one.
static uint64_t *last_age(struct kfd_event_data *wanted) { return (uint64_t *)wanted; }

// Setting an event wakes all who wait for it.
static int wait_for_events(struct kfd_ioctl_wait_events_args *wait) {
  struct kfd_event_data *wanted = (void *)wait->events_ptr;
  uint64_t end = clock_ns(CLOCK_REALTIME) + wait->timeout * 1000000ull, seen[wait->num_events];
  struct timespec deadline = {end / 1000000000, end % 1000000000};
#define FOR_EACH_EVENT                                        \
  for (uint32_t index = 0; index < wait->num_events; index++) \
    for (struct event *event = &events[wanted[index].event_id]; event; event = NULL)
  FOR_EACH_EVENT {
    seen[index] = event->set ? 0 : *last_age(&wanted[index]) ?: event->age;
    event->set &= !event->resets_itself;
    event->waiters++;
  }
  uint32_t woken, needed = wait->wait_for_all ? wait->num_events : 1;
  do {
    woken = 0;
    FOR_EACH_EVENT woken += event->age != seen[index];
  } while (woken < needed && pthread_cond_timedwait(&event_set, &lock, &deadline) != ETIMEDOUT);
  FOR_EACH_EVENT {
    event->waiters--;
    if (woken >= needed && *last_age(&wanted[index])) *last_age(&wanted[index]) = event->age;
  }
  wait->wait_result = woken < needed ? KFD_IOC_WAIT_RESULT_TIMEOUT : KFD_IOC_WAIT_RESULT_COMPLETE;
  return 0;
}

static int list_apertures(struct kfd_ioctl_get_process_apertures_new_args *list) {
  struct kfd_process_device_apertures *apertures = (void *)list->kfd_process_device_apertures_ptr;
  uint32_t count = 0;
  for (int node = 1; node < MAX_NODES && count < list->num_of_nodes; node++)
    if (is_visible_gpu(node))
      apertures[count++] = (struct kfd_process_device_apertures){
          .lds_base = 1ull << 48, .lds_limit = (1ull << 48) + UINT32_MAX,
          .scratch_base = 2ull << 48, .scratch_limit = (2ull << 48) + UINT32_MAX,
          .gpuvm_base = 0x10000, .gpuvm_limit = (1ull << 47) - 1, .gpu_id = FIRST_GPU_ID + node};
  list->num_of_nodes = count;
  return 0;
}

static int read_clocks(struct kfd_ioctl_get_clock_counters_args *clocks) {
  clocks->gpu_clock_counter = gpu_ticks();
  clocks->system_clock_counter = (clocks->gpu_clock_counter - FIRST_TICK) * NS_PER_TICK;
  clocks->cpu_clock_counter = clock_ns(CLOCK_MONOTONIC_RAW);
  clocks->system_clock_freq = 1000000000;
  return 0;
}

static int create_queue(struct kfd_ioctl_create_queue_args *queue) {
  queue->queue_id = start_engine(queue->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL, queue->ring_base_address,
                                 queue->ring_size, queue->read_pointer_address, queue->write_pointer_address);
  queue->doorbell_offset = queue->queue_id * sizeof(uint64_t);
  return 0;
}

// Structures have grown over the releases, so only a request's number tells it.
#define ON(request) case _IOC_NR(AMDKFD_IOC_##request)
#define AS(name) ((struct kfd_ioctl_##name##_args *)argument)

// Newer than Debian's header. It takes a 64-bit handle and flags, and gives a descriptor.
enum { EXPORT_DMABUF = 0x24 };

static int answer(unsigned number, void *argument) {
  switch (number) {
  ON(GET_VERSION): *AS(get_version) = (struct kfd_ioctl_get_version_args){1, 15}; return 0;
  ON(GET_CLOCK_COUNTERS): return read_clocks(argument);
  ON(GET_PROCESS_APERTURES_NEW): return list_apertures(argument);
  ON(GET_TILE_CONFIG):
    AS(get_tile_config)->gb_addr_config = 0x2a114042;
    return AS(get_tile_config)->num_tile_configs = AS(get_tile_config)->num_macro_tile_configs = 0;
  ON(SET_XNACK_MODE): return AS(set_xnack_mode)->xnack_enabled = 0;
  ON(ALLOC_MEMORY_OF_GPU): return allocate(argument);
  ON(FREE_MEMORY_OF_GPU): return release(argument);
  ON(MAP_MEMORY_TO_GPU):
  ON(UNMAP_MEMORY_FROM_GPU): AS(map_memory_to_gpu)->n_success = AS(map_memory_to_gpu)->n_devices; return 0;
  case EXPORT_DMABUF: ((int32_t *)argument)[3] = dup(STDERR_FILENO); return 0;
  ON(CREATE_EVENT): return create_event(argument);
  ON(DESTROY_EVENT): return events[AS(destroy_event)->event_id].used = false;
  ON(SET_EVENT): set_event(AS(set_event)->event_id); return 0;
  ON(RESET_EVENT): return events[AS(reset_event)->event_id].set = false;
  ON(WAIT_EVENTS): return wait_for_events(argument);
  ON(CREATE_QUEUE): return create_queue(argument);
  ON(DESTROY_QUEUE):
    pthread_mutex_unlock(&lock);
    stop_engine(AS(destroy_queue)->queue_id);
    return pthread_mutex_lock(&lock);
  default: return 0;
  }
}

int ioctl(int descriptor, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  if (_IOC_TYPE(request) != AMDKFD_IOCTL_BASE || !is_device(descriptor)) return syscall(SYS_ioctl, descriptor, request, argument);
  pthread_mutex_lock(&lock);
  int error = answer(_IOC_NR(request), argument);
  pthread_mutex_unlock(&lock);
  if (error) errno = error;
  return error ? -1 : 0;
}
