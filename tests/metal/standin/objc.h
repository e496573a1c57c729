/* The stand-in's Objective-C runtime: objects, their references, and messages.
 *
 * One lock is held while a method runs. Whatever Apple's documents forbid ends the process through
 * `fail`, even where a real Mac might let it pass. */
#ifndef STANDIN_OBJC_H
#define STANDIN_OBJC_H

#include <pthread.h>
#include <stddef.h>
#include <stdnoreturn.h>

#include "apple.h"

#define EXPORT __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))

typedef struct object object;

/* A result, an argument, or one member of an argument that is a struct. */
typedef union word {
    uint64_t number;
    double real;
    object *object;
    void *pointer;
} word;

/* The arguments have been checked against Apple's types when a method gets them. */
#define METHOD(name) static word name(UNUSED object *self, UNUSED const word *args)
#define GETTER(name, member, value)     \
    METHOD(name) {                      \
        return (word){.member = value}; \
    }
#define NOTHING ((word){0})

typedef struct method {
    const char *selector; /* starts with "+" if it is sent to the class */
    word (*run)(object *self, const word *args);
} method;

typedef struct objc_class {
    const char *name; /* Apple's */
    size_t state_size;
    const method *methods; /* up to a zeroed one */
    void (*destroy)(object *self);
    /* No handle of a library needs to keep one, so one that is still owned at exit has leaked. */
    bool short_lived;
    bool immortal;
} objc_class;

/* Its memory is never used again, so a stale pointer is always known for one. */
struct object {
    const objc_class *class;
    void *state; /* zeroed at first; NULL once destroyed, and for a class object */
    bool is_class;
    /* References of the program, of autorelease pools, and of other objects. The program may not
     * rely on the last kind, which Metal drops when it pleases. */
    int owned, pooled, held;
};

extern pthread_mutex_t runtime_lock;

noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define require(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
/* Zeroed memory. */
void *allocate(size_t bytes);

/* The value of one of Apple's constants, such as "MTLStorageModeShared". */
uint64_t constant(const char *name);

/* The program owns the result. */
object *new_object(const objc_class *class);
/* Moves one of the program's references to this thread's pool. */
object *autorelease(object *self);
void release(object *self);
/* Both take NULL too. */
object *hold(object *self);
void drop(object *self);
/* Fails unless the program may use this pointer as an object. */
void check_alive(const object *self, const char *role);
/* The object that class methods are sent to. */
object *class_object(const objc_class *class);

/* The major version that is simulated: TOMBAC_METAL_MACOS, or 15. */
int macos_version(void);

/* Both are autoreleased. */
object *make_string(const char *text);
object *make_error(uint64_t code, const char *description);
object *new_array_of_one(object *element);
object *new_number(int value);
const char *string_text(const object *string);

extern const objc_class string_class, process_info_class, compile_options_class,
    texture_descriptor_class, pipeline_descriptor_class, indirect_descriptor_class;

#endif
