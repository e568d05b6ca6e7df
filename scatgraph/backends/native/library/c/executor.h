/* Runs a program on a batch, on the session's threads.
 *
 * onnxruntime does not expose its thread count, so tasks balance the load themselves. Each task
 * claims chunks and runs them alone. When no chunk is left, it joins those that are still running.
 */
#pragma once
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "program.h"

#define MAX_RETAINED_BYTES ((size_t)64 << 20) /* larger blocks are freed after each run */
#define MAX_TOTAL_ARENA_BYTES ((uint64_t)4 << 30)
#define MIN_TASK_NANOSECONDS 50e3

/* Idle memory blocks of one size. Each starts with a pointer to the next. */
typedef struct {
  size_t block_bytes;
  void *first_block;
} BlockPool;

/* The state of one node in one session, which concurrent runs share. */
typedef struct {
  const OrtApi *api;
  const Program *program;
  size_t cpu_count;
  pthread_mutex_t mutex; /* guards the pools */
  BlockPool arenas, scratches;
} Executor;

/* The chunk that a task claimed last. */
typedef struct {
  char *arena; /* followed by the driver's state */
  size_t first_image, image_count;
  atomic_bool is_running;
} Chunk;

typedef struct {
  Executor *executor;
  char *const *arguments; /* the data of the inputs, then of the outputs */
  size_t task_count;
  Chunk *chunks;         /* by task */
  pthread_mutex_t mutex; /* guards `next_image`, and a chunk while it is being claimed */
  size_t next_image, stop_image;
  const char *_Atomic error;
} Run;

static size_t get_minimum(size_t first, size_t second) { return first < second ? first : second; }

static size_t align_size(size_t byte_count) {
  return (byte_count + BYTE_ALIGNMENT - 1) / BYTE_ALIGNMENT * BYTE_ALIGNMENT;
}

static Executor *create_executor(const OrtApi *api, const Program *program) {
  Executor *executor = malloc(sizeof *executor);
  if (!executor) return NULL;
  long cpu_count = sysconf(_SC_NPROCESSORS_ONLN);
  *executor = (Executor){
      .api = api,
      .program = program,
      .cpu_count = cpu_count > 0 ? cpu_count : 1,
      .arenas = {align_size(program->arena_bytes) + program->state_size * sizeof(int64_t)},
      .scratches = {program->scratch_bytes + sizeof(void *)},
  };
  pthread_mutex_init(&executor->mutex, NULL);
  return executor;
}

static void free_blocks(BlockPool *pool) {
  for (void *block; (block = pool->first_block); free(block)) pool->first_block = *(void **)block;
}

static void destroy_executor(void *pointer) {
  Executor *executor = pointer;
  free_blocks(&executor->arenas);
  free_blocks(&executor->scratches);
  pthread_mutex_destroy(&executor->mutex);
  free(executor);
}

static char *acquire_block(Run *run, BlockPool *pool) {
  pthread_mutex_lock(&run->executor->mutex);
  void *block = pool->first_block;
  if (block) pool->first_block = *(void **)block;
  pthread_mutex_unlock(&run->executor->mutex);
  if (!block) block = aligned_alloc(BYTE_ALIGNMENT, align_size(pool->block_bytes));
  if (!block) run->error = "out of memory";
  return block;
}

static void release_block(Executor *executor, BlockPool *pool, void *block) {
  if (!block || pool->block_bytes > MAX_RETAINED_BYTES) {
    free(block);
    return;
  }
  pthread_mutex_lock(&executor->mutex);
  *(void **)block = pool->first_block;
  pool->first_block = block;
  pthread_mutex_unlock(&executor->mutex);
}

static int64_t *get_state(const Program *program, const Chunk *chunk) {
  return (int64_t *)(chunk->arena + align_size(program->arena_bytes));
}

/* Assign the next images to `chunk`. After any task has got false, no chunk changes again. */
static bool claim_chunk(Run *run, Chunk *chunk) {
  const Program *program = run->executor->program;
  pthread_mutex_lock(&run->mutex);
  if (run->next_image < run->stop_image && !chunk->arena)
    chunk->arena = acquire_block(run, &run->executor->arenas);
  bool is_claimed = run->next_image < run->stop_image && !run->error;
  if (is_claimed) {
    chunk->first_image = run->next_image;
    chunk->image_count = get_minimum(program->chunk_size, run->stop_image - run->next_image);
    run->next_image += chunk->image_count;
    memset(get_state(program, chunk), 0, program->state_size * sizeof(int64_t));
    chunk->is_running = true;
  }
  pthread_mutex_unlock(&run->mutex);
  return is_claimed;
}

/* Run jobs of `chunk` until none is unclaimed. `*scratch` is acquired on first use. */
static void run_chunk(Run *run, Chunk *chunk, char **scratch) {
  const Program *program = run->executor->program;
  if (!*scratch && !(*scratch = acquire_block(run, &run->executor->scratches))) return;
  size_t argument_count = program->input_count + program->output_count;
  void *buffers[FIRST_ARGUMENT_SLOT + argument_count];
  buffers[CONSTANT_SLOT] = (void *)program->constants;
  buffers[ARENA_SLOT] = chunk->arena;
  buffers[SCRATCH_SLOT] = *scratch;
  for (size_t index = 0; index < argument_count; index++) {
    size_t tensor_index = index + (index < program->input_count ? 0 : program->parameter_count);
    size_t image_bytes = program->tensors[tensor_index].element_count * ELEMENT_BYTES;
    buffers[FIRST_ARGUMENT_SLOT + index] = run->arguments[index] + chunk->first_image * image_bytes;
  }
  int64_t *state = get_state(program, chunk);
  DRIVER(program->code, program->kernels, buffers, chunk->image_count, state, sched_yield);
  chunk->is_running = false;
  if (state[ERROR_FLAG]) run->error = "a kernel accessed memory outside its buffer";
}

static void run_task(void *pointer, size_t task) {
  Run *run = pointer;
  char *scratch = NULL;
  while (claim_chunk(run, &run->chunks[task])) run_chunk(run, &run->chunks[task], &scratch);
  for (size_t offset = 1; offset < run->task_count && !run->error; offset++) {
    Chunk *chunk = &run->chunks[(task + offset) % run->task_count];
    if (chunk->is_running) run_chunk(run, chunk, &scratch);
  }
  release_block(run->executor, &run->executor->scratches, scratch);
}

static OrtStatus *run_batch(Executor *executor, OrtKernelContext *context, char *const *arguments,
                            size_t image_count) {
  const Program *program = executor->program;
  double useful_task_count = 1 + program->image_nanoseconds * image_count / MIN_TASK_NANOSECONDS;
  size_t task_count = get_minimum(executor->cpu_count, useful_task_count);
  /* If an arena for each task would take too much memory, fewer chunks are offered at a time. */
  size_t max_arena_count = 1 + MAX_TOTAL_ARENA_BYTES / executor->arenas.block_bytes;
  size_t step = task_count > max_arena_count ? max_arena_count * program->chunk_size : image_count;

  Chunk chunks[task_count];
  Run run = {.executor = executor, .arguments = arguments, .task_count = task_count,
             .chunks = chunks};
  pthread_mutex_init(&run.mutex, NULL);
  OrtStatus *status = NULL;
  while (run.stop_image < image_count && !status && !run.error) {
    memset(chunks, 0, sizeof chunks);
    run.stop_image = get_minimum(run.stop_image + step, image_count);
    status = executor->api->KernelContext_ParallelFor(context, run_task, task_count, 0, &run);
    for (size_t task = 0; task < task_count; task++)
      release_block(executor, &executor->arenas, chunks[task].arena);
  }
  pthread_mutex_destroy(&run.mutex);
  if (status || !run.error) return status;
  return create_error(executor->api, ORT_FAIL, "%s", run.error);
}
