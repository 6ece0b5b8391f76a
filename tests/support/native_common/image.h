/* Reads PTX and cubins as far as a driver's checks need. It shares no code with the package that it tests. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MAX_PARAMETERS = 256, RESERVED_SHARED = 1024 };

typedef enum { IMAGE_PTX, IMAGE_CUBIN, IMAGE_FATBIN } ImageFormat;
typedef enum { IMAGE_OK, IMAGE_DAMAGED, IMAGE_BAD_PTX, IMAGE_NEWER_ISA, IMAGE_WRONG_TARGET } ImageVerdict;

typedef struct {
    char *name;
    unsigned parameter_count, size, static_shared, max_threads;
    struct {
        unsigned offset, size;
    } parameters[MAX_PARAMETERS];
} ImageKernel;

typedef struct {
    char *name;
    size_t size;
    unsigned char *initial;
} ImageGlobal;

/* A fatbin's members are compressed, so it lists no kernels and no globals. */
typedef struct {
    ImageFormat format;
    size_t size, kernel_count, global_count;
    ImageKernel *kernels;
    ImageGlobal *globals;
    char log[200];
} Image;

/* `limit` is SIZE_MAX where the caller was given no size. `target` is like 90, and `isa` is 90 for PTX 9.0.
   Call image_free whatever the verdict. */
ImageVerdict image_read(Image *image, const void *data, size_t limit, int target, int isa);
void image_free(Image *image);
const char *image_format_name(const Image *image);
ImageKernel *image_kernel(const Image *image, const char *name);

/* For the readers of each format. */
ImageVerdict image_read_ptx(Image *image, const char *text, int target, int isa);
ImageVerdict image_read_cubin(Image *image, const unsigned char *data, size_t limit, int target);
ImageKernel *image_add_kernel(Image *image, const char *name, size_t length);
ImageGlobal *image_add_global(Image *image, const char *name, size_t length, size_t size);

#ifdef __cplusplus
}
#endif
