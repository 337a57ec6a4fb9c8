/* What the keys of a target's ledger start with. They are stored, on every target and in etcd. */
#pragma once

#include <string.h>

#define KEY_ADDRESS "address/" /* this and the next two are followed by a member's name */
#define KEY_STATE "state/"
#define KEY_SUCCESSOR "heir/"
#define KEY_STORE "store/"     /* membership/stores.c */
#define KEY_SETTING "setting/" /* the scheduler's */
#define KEY_START "start/"     /* settings/edits.c */
#define KEY_QUOTA "quota/"
#define KEY_USER_QUOTA KEY_QUOTA "user/"
#define KEY_DIRECTORY_QUOTA KEY_QUOTA "directory/"

#define KEY_BYTES_MAX 192

#define UNREADABLE_ENTRY "its record is damaged or of a later version; set it again"

/* NULL if the key does not start with it. */
static inline const char *
after_prefix(const char *key, const char *prefix)
{
	return strncmp(key, prefix, strlen(prefix)) == 0 ? key + strlen(prefix) : NULL;
}
