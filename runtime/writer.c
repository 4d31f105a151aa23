#include "runtime/writer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/text.h"

enum { MOST_WAITING_BYTES = 64 << 20, CHUNK_BYTES = 64 << 10 };

typedef struct Chunk {
    struct Chunk *next;
    int fd;
    Text text;
} Chunk;

struct Writer {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    Chunk *first, *last;
    size_t waiting_bytes;
    int output, error;
    bool is_closing;
};

// Returns NULL once the writer is closed and has nothing left.
static Chunk *take_chunk(Writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    while (!writer->first && !writer->is_closing)
        pthread_cond_wait(&writer->has_work, &writer->lock);

    Chunk *chunk = writer->first;
    if (chunk)
        writer->first = chunk->next;
    pthread_mutex_unlock(&writer->lock);
    return chunk;
}

static void *keep_writing(void *context)
{
    Writer *writer = context;
    for (Chunk *chunk; (chunk = take_chunk(writer));) {
        bool is_output = chunk->fd == writer->output;
        if (!(is_output && writer->error) &&
            !write_all(chunk->fd, chunk->text.bytes, chunk->text.length) && is_output)
            __atomic_store_n(&writer->error, errno, __ATOMIC_RELAXED);

        __atomic_fetch_sub(&writer->waiting_bytes, chunk->text.length, __ATOMIC_RELAXED);
        text_free(&chunk->text);
        free(chunk);
    }
    return NULL;
}

Writer *writer_open(int output)
{
    Writer *writer = must_allocate(sizeof *writer);
    *writer = (Writer){
        .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER, .output = output};
    if (!pthread_create(&writer->thread, NULL, keep_writing, writer))
        return writer;

    free(writer);
    return NULL;
}

void writer_add(Writer *writer, int fd, const char *bytes, size_t length)
{
    pthread_mutex_lock(&writer->lock);
    if (!writer->first || writer->last->fd != fd || writer->last->text.length >= CHUNK_BYTES) {
        Chunk *chunk = must_allocate(sizeof *chunk);
        *chunk = (Chunk){.fd = fd};
        *(writer->first ? &writer->last->next : &writer->first) = chunk;
        writer->last = chunk;
    }

    text_append(&writer->last->text, bytes, length);
    __atomic_fetch_add(&writer->waiting_bytes, length, __ATOMIC_RELAXED);
    pthread_cond_signal(&writer->has_work);
    pthread_mutex_unlock(&writer->lock);
}

bool writer_has_room(const Writer *writer)
{
    return __atomic_load_n(&writer->waiting_bytes, __ATOMIC_RELAXED) < MOST_WAITING_BYTES;
}

int writer_error(const Writer *writer)
{
    return __atomic_load_n(&writer->error, __ATOMIC_RELAXED);
}

int writer_close(Writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    writer->is_closing = true;
    pthread_cond_signal(&writer->has_work);
    pthread_mutex_unlock(&writer->lock);
    pthread_join(writer->thread, NULL);

    int error = writer->error;
    free(writer);
    return error;
}
