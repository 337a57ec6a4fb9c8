/* What a truncation or a removal does to a file's layout and its objects. On the store's reactor. */
#pragma once

#include "meta/layout/layout.h"

/*
 * Within a change of BBFS_ALONG_BYTES: all that the segments have from `size` on is to go. It changes
 * nothing, and gives -EIO, if it is not known which targets store the segment that `size` falls in.
 */
int layout_shrink(struct meta *meta, uint64_t ino, struct layout *layout, uint64_t size);

/* The file is about to be freed: has its objects dropped. It changes nothing in the store. */
void layout_forget(struct meta *meta, uint64_t ino);
