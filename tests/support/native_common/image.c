#include "image.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

ImageVerdict image_read(Image *image, const void *data, size_t limit, int target, int isa) {
    *image = (Image){0};
    if (limit >= 4 && !strncmp(data, "\177ELF", 4)) {
        image->format = IMAGE_CUBIN;
        return image_read_cubin(image, data, limit, target);
    }
    if (limit >= 16 && !strncmp(data, "\x50\xed\x55\xba", 4)) {
        uint64_t members;
        memcpy(&members, (const char *)data + 8, sizeof members);
        image->format = IMAGE_FATBIN;
        image->size = 16 + members;
        return image->size <= limit ? IMAGE_OK : IMAGE_DAMAGED;
    }
    char *text = limit == SIZE_MAX ? strdup(data) : strndup(data, limit);
    image->format = IMAGE_PTX;
    image->size = strlen(text);
    ImageVerdict verdict = image_read_ptx(image, text, target, isa);
    free(text);
    return verdict;
}

void image_free(Image *image) {
    for (size_t i = 0; i < image->kernel_count; i++) free(image->kernels[i].name);
    for (size_t i = 0; i < image->global_count; i++) {
        free(image->globals[i].name);
        free(image->globals[i].initial);
    }
    free(image->kernels);
    free(image->globals);
    *image = (Image){0};
}

const char *image_format_name(const Image *image) {
    return image->format == IMAGE_PTX ? "ptx" : image->format == IMAGE_CUBIN ? "cubin" : "fatbin";
}

ImageKernel *image_kernel(const Image *image, const char *name) {
    for (size_t i = 0; i < image->kernel_count; i++)
        if (!strcmp(image->kernels[i].name, name)) return &image->kernels[i];
    return NULL;
}

ImageKernel *image_add_kernel(Image *image, const char *name, size_t length) {
    image->kernels = realloc(image->kernels, (image->kernel_count + 1) * sizeof(ImageKernel));
    ImageKernel *kernel = &image->kernels[image->kernel_count++];
    *kernel = (ImageKernel){.name = strndup(name, length), .max_threads = 1024};
    return kernel;
}

ImageGlobal *image_add_global(Image *image, const char *name, size_t length, size_t size) {
    image->globals = realloc(image->globals, (image->global_count + 1) * sizeof(ImageGlobal));
    ImageGlobal *global = &image->globals[image->global_count++];
    *global = (ImageGlobal){strndup(name, length), size, calloc(size + 1, 1)};
    return global;
}
