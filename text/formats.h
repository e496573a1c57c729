/* The formats of chats. A model's file holds its own as a Jinja template, which is not run here but
 * recognised by the text that it writes. */
#ifndef TOMBAC_TEXT_FORMATS_H
#define TOMBAC_TEXT_FORMATS_H

#include "tokenizer.h"

typedef struct tbt_frame {
    const char *before, *after;
} tbt_frame;

typedef struct tbt_chat_format {
    /* Without a frame of its own, the system's text goes before the user's, and a blank line. */
    tbt_frame system, user, assistant;
    const char *reply; /* what ends the prompt, if not `assistant.before` */
    bool trims, trims_replies;
    /* The rest is read from the template. */
    bool has_start;
    bool system_joins_last;  /* the last of the user's messages, and not the first */
    bool drops_thoughts;     /* from earlier replies: all up to </think> */
    char system_header[80];  /* if not empty, there is always a system message, which starts so */
    char usual_system[1024]; /* for a chat that has no system message */
} tbt_chat_format;

tb_status tbt_find_chat_format(const tb_tokenizer *tokenizer, tbt_chat_format *format);

#endif
