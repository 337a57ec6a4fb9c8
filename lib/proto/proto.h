/*
 * The wire protocol between libbbio and bbtarget: its records, their validation and their checksum.
 * doc/protocol.md explains it. All is little-endian. Nothing here allocates or keeps state.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are sent as they lie in memory");

#define BB_PROTO_MAGIC UINT64_C(0x7465677261746262) /* "bbtarget" */
/* "bb-envoy", in a target's bb_connect to its aggregator. */
#define BB_MEMBERSHIP_MAGIC UINT64_C(0x796f766e652d6262)
#define BB_PROTO_VERSION 2

#define BB_BLOCK_SIZE 4096
#define BB_INLINE_WRITE_MAX (16 * 1024)
#define BB_INLINE_READ_MAX (64 * 1024)
#define BB_REQUEST_MAX (36 * 1024) /* a record, or a message of them, to the target */
#define BB_REPLY_MAX (68 * 1024)   /* the same, from the target */
#define BB_RECORD_ALIGN 8

/* What one connection may have unanswered. */
#define BB_CREDIT_REQUESTS 1024
#define BB_CREDIT_PAYLOAD_BYTES (512 * 1024)

#define BB_PATH_MAX 4096
#define BB_XATTR_MAX (16 * 1024)
#define BB_GROUPS_MAX 4096
#define BB_LABEL_MAX 128
#define BB_CREDENTIAL_MAX 1024
#define BB_RUNS_MAX 4

/* Statuses are Linux's negative errno values, and these. */
#define BB_EESCAPED 1000   /* the payload is the rest of the path; `value` says which path, 0 or 1 */
#define BB_ECHECKSUM 1001  /* the data did not match its checksum; nothing was written */
#define BB_ECHALLENGE 1002 /* greet again with a credential that answers `value`, or with none if it is 0 */
#define BB_EREFERRED 1003  /* as BB_EESCAPED, to the shard in the upper half of `value` */
#define BB_EELSEWHERE 1004 /* the data is not, or no longer, where the request took it to be */
#define BB_EBUSY 1005	   /* other targets have yet to do their part: ask again */
#define BB_EUNSURE 1006	   /* the target may have been written off: ask the others, and then vouch for it */
#define BB_ELOCAL 1007	   /* greet again on the Unix socket at bb_local_address(`value`) */

/* How long after it began to ask a client may vouch. */
#define BB_VOUCH_NS UINT64_C(6000000000)

enum bb_op {
	BB_OP_HELLO = 1,
	BB_OP_PING,
	BB_OP_OPEN,
	BB_OP_CLOSE,
	BB_OP_STAT,
	BB_OP_STATFS,
	BB_OP_ACCESS,
	BB_OP_PATH_OF,
	BB_OP_MKDIR,
	BB_OP_SYMLINK,
	BB_OP_LINK,
	BB_OP_UNLINK,
	BB_OP_RMDIR,
	BB_OP_RENAME,
	BB_OP_READLINK,
	BB_OP_SETATTR,
	BB_OP_TRUNCATE,
	BB_OP_ALLOCATE,
	BB_OP_READDIR,
	BB_OP_GETXATTR,
	BB_OP_LISTXATTR,
	BB_OP_SETXATTR,
	BB_OP_REMOVEXATTR,
	BB_OP_SETLK,
	BB_OP_GETLK,
	BB_OP_READ,
	BB_OP_WRITE,
	BB_OP_APPEND,
	BB_OP_RESERVE,
	BB_OP_SYNC,
	BB_OP_SEEK,
	BB_OP_MKNOD,
	BB_OP_MAP,
	BB_OP_LOCATE,
	BB_OP_PLACE,
	BB_OP_SETTLE,
	BB_OP_TREE = 40, /* from here to BB_OP_HAND_OVER: proto/spread.h */
	BB_OP_DROP,
	BB_OP_TRUNCATE_OBJECT,
	BB_OP_FIND_GARBAGE,
	BB_OP_VACATE,
	BB_OP_HAND_OVER,
	BB_OP_MEMBERSHIP = 48, /* in place of HELLO: the socket is a link between targets from then on */
	BB_OP_RELAY,	       /* an operator's call, from another target: cluster/relay/wire.h */
	BB_OP_STAGE = 52,      /* this and the next: proto/stage.h */
	BB_OP_CACHES,
	BB_OP_TOTALS = 60,
	BB_OP_RETRACT = 63,
	BB_OP_END,
};

enum bb_request_flag {
	BB_FLAG_NOFOLLOW = 1 << 0,
	BB_FLAG_RMA = 1 << 1,	 /* the data is in the client's memory, at `rma` */
	BB_FLAG_RESENT = 1 << 2, /* it may have taken effect already */
	BB_FLAG_VERIFY =
		1 << 3, /* a read did not match its checksum: the target is to check its blocks too */
	BB_FLAG_CONTINUES = 1 << 4, /* not the first piece of its call, nor of one of that call's MiB */
	BB_FLAG_STRIPE = 1 << 5,    /* `file` is from a bb_stripe */
	BB_FLAG_VOUCHED = 1 << 6,   /* see BB_EUNSURE */
	BB_FLAGS_ALL = (1 << 7) - 1,
};

/* The low bits of a handle say what it allows. With none of them set it only names its inode. */
enum bb_handle_bit {
	BB_HANDLE_READ = 1 << 0,
	BB_HANDLE_WRITE = 1 << 1,
	BB_HANDLE_OPEN = 1 << 2,
	BB_HANDLE_PIN = 1 << 3,	   /* it is not open, but keeps its inode until it is closed */
	BB_HANDLE_STRIPE = 1 << 4, /* it names an object, and is served as with BB_FLAG_STRIPE */
	BB_HANDLE_BITS = 0xff,
};

/* All zero for the root. The capability is the target's signature on the other two. */
struct bb_file {
	uint64_t ino;
	uint64_t handle;
	uint64_t capability;
};

/* The payload that follows is the operation's arguments, its NUL-terminated strings, then its data. */
struct bb_request {
	uint32_t length; /* with the payload, without padding */
	uint16_t op;
	uint16_t flags;
	uint32_t tag;
	uint32_t checksum; /* of a write's data */
	struct bb_file file;
	uint64_t offset;
	uint64_t size;
	uint64_t request_id; /* unique to the call, and the same when it is resent */
	union {
		struct {
			uint64_t address;
			uint64_t key;
		} rma;
		struct {
			uint32_t flags;
			uint32_t mode;
			uint32_t uid;
			uint32_t gid;
		} arg;
	};
};

struct bb_reply {
	uint32_t length;
	uint32_t tag;
	int16_t status;
	uint16_t piece_blocks; /* the size of a transfer's pieces from now on, or 0 for no change */
	uint32_t checksum;     /* of a read's data */
	uint64_t value;
};

/*
 * ---- HELLO: `offset` is the magic and `size` the version, in every version. Its data is the groups. ----
 */

struct bb_session_key {
	uint64_t id;
	uint64_t secret;
};

enum bb_hello_flag {
	BB_HELLO_MUNGE = 1 << 1, /* its data is a MUNGE credential, not the groups */
	/*
	 * From a target: `file` signs it, its `request_id`, and the challenge in `rma.key`, with the
	 * cluster's key.
	 */
	BB_HELLO_PEER = 1 << 2,
	BB_HELLO_OPERATOR = 1 << 3, /* with BB_HELLO_PEER: the session is for BB_OP_RELAY, and is no job's */
};

/* The payload of a MUNGE credential. */
struct bb_proof {
	uint64_t magic;
	uint64_t challenge;
};

/* A TCP socket on which the client's process listens, by which a target can tell that it lives. */
struct bb_listener {
	uint8_t host[16];     /* in IPv6's form */
	uint16_t port;	      /* 0 if there is none */
	uint16_t mss_bytes;   /* the largest that it advertises, which tells it from other programs' */
	uint32_t timeout_sec; /* how long to wait for its node to answer */
};

struct bb_hello {
	uint64_t key; /* the process's own, in all its greetings; 0 if it holds nothing beyond this session */
	uint64_t parent_key; /* of a process whose open files this one shares, or 0 */
	uint64_t bandwidth_bytes_per_sec;
	uint32_t flags;
	uint32_t uid;
	uint32_t gid;
	uint32_t job_size; /* 0 if not stated */
	char job_id[BB_LABEL_MAX];
	char account[BB_LABEL_MAX];
	uint64_t runs[BB_RUNS_MAX]; /* that its requests count to, up to the first 0 */
	uint32_t real_uid;
	uint32_t real_gid;
	uint64_t previous_session; /* the id of one of the process's that it has given up, or 0 */
	struct bb_listener listener;
};

struct bb_fabric_address {
	char provider[64];
	uint32_t format; /* libfabric's addr_format */
	uint16_t length;
	uint16_t endpoint; /* 0 for FI_EP_MSG, 1 for FI_EP_RDM */
	uint8_t bytes[128];
};

/*
 * Followed by a line for the user, which may be empty. A refusal is that line alone. The reply's `value` is
 * the session's user, with its group in the upper half.
 */
struct bb_welcome {
	struct bb_session_key session;
	uint32_t version;
	uint32_t piece_bytes; /* the size of the pieces of reads and writes, at first */
	uint32_t reactor_count;
	uint32_t first_reactor;
	uint32_t shard; /* 0 unless the target is one of a cluster */
	uint32_t reserved;
	struct bb_fabric_address fabric;
	/*
	 * Of what the target holds for the process, and for its parent. Never 0, but for a parent that is not
	 * known. While it stays the same, no lock has been lost.
	 */
	uint32_t incarnation;
	uint32_t parent_incarnation;
};

enum bb_ping_flag {
	BB_PING_PASS = 1 << 0, /* on the control socket: the reply's `value` admits one fabric connection */
};

/* The private data of a fabric connection. Under MUNGE a pass stands in for the session's secret. */
struct bb_connect {
	uint64_t magic;
	struct bb_session_key session;
	uint32_t reactor;
	uint32_t reserved;
};

/* ---- Arguments and results ---- */

enum bb_open_flag {
	BB_OPEN_READ = 1 << 0,
	BB_OPEN_WRITE = 1 << 1,
	BB_OPEN_CREATE = 1 << 2,
	BB_OPEN_EXCLUSIVE = 1 << 3,
	BB_OPEN_TRUNCATE = 1 << 4,
	BB_OPEN_DIRECTORY = 1 << 5,
	BB_OPEN_PATH = 1 << 6,
	BB_OPEN_UNNAMED = 1 << 7,
	BB_OPEN_NO_DATA = 1 << 8, /* check the access that is asked for, and grant none */
	BB_OPEN_PIN = 1 << 9,	  /* with BB_OPEN_PATH */
};

enum bb_close_flag {
	BB_CLOSE_KEEP_LOCKS = 1 << 0, /* the process keeps its locks on the inode */
};

enum bb_access_flag {
	BB_ACCESS_REAL = 1 << 0, /* as the session's real user and group */
};

enum bb_setattr_flag {
	BB_SET_MODE = 1 << 0,
	BB_SET_UID = 1 << 1,
	BB_SET_GID = 1 << 2,
	BB_SET_ATIME = 1 << 3,
	BB_SET_MTIME = 1 << 4,
	BB_SET_ATIME_NOW = 1 << 5,
	BB_SET_MTIME_NOW = 1 << 6,
	BB_SET_CHOWN = 1 << 7,
	BB_SET_ALL = (1 << 8) - 1,
};

struct bb_time {
	int64_t sec;
	uint32_t nsec;
	uint32_t reserved;
};

struct bb_times {
	struct bb_time atime;
	struct bb_time mtime;
};

struct bb_attr {
	uint64_t ino;
	uint64_t size;
	uint64_t allocated_bytes;
	uint32_t mode;
	uint32_t nlink;
	uint32_t uid;
	uint32_t gid;
	struct bb_time atime;
	struct bb_time mtime;
	struct bb_time ctime;
};

struct bb_opened {
	struct bb_file file;
	struct bb_attr attr;
};

struct bb_statfs {
	uint64_t id;
	uint64_t total_bytes;
	uint64_t free_bytes;
	uint64_t inodes;
	uint64_t free_inodes;
};

/* What the sessions that name a run have done on this target. */
struct bb_totals {
	uint64_t since; /* differs once the counters have started again */
	uint64_t read_bytes;
	uint64_t write_bytes;
	uint64_t ops;
	uint64_t wait_ns;
};

/* Laid out as Linux's dirent64. */
struct bb_entry {
	uint64_t ino;
	uint64_t cookie;
	uint16_t length;
	uint8_t type;
	char name[];
};

enum bb_lock_kind {
	BB_LOCK_PROCESS,
	BB_LOCK_OPEN,
	BB_LOCK_FLOCK,
	BB_LOCK_MAP,
};

enum bb_lock_type {
	BB_LOCK_SHARED,
	BB_LOCK_EXCLUSIVE,
	BB_LOCK_NONE,
};

enum bb_statfs_flag {
	BB_STATFS_RECEIVED = 1 << 0, /* the client has been sent this open file by another process */
};

enum bb_setlk_flag {
	BB_SETLK_CLAIM = 1 << 0, /* the client believes that it has locks of this kind on the file */
};

/* In the `value` of a reply to SETLK or CLOSE. */
enum bb_hold_outcome {
	BB_HAS_LOCKS = 1 << 0,	/* the owner now has locks of that kind on the file */
	BB_UNRECORDED = 1 << 1, /* the store has not taken the change, so a restart may undo it */
};

struct bb_lock {
	uint64_t start;
	uint64_t end; /* inclusive */
	uint64_t owner;
	int32_t pid;
	uint16_t kind;
	uint16_t type;
};

struct stat;
struct bb_attr bb_attr_from_stat(const struct stat *st);

/* ---- Decoding ---- */

/* The parts of a request's payload. Absent strings are empty. */
struct bb_payload {
	const void *arguments;
	const char *strings[2];
	const void *data;
	size_t data_bytes;
};

static inline size_t
bb_record_span(size_t length)
{
	return (length + BB_RECORD_ALIGN - 1) & ~(size_t)(BB_RECORD_ALIGN - 1);
}

/*
 * The record at the start of `bytes`, which are aligned: returns its span, 0 if it is not all there yet, or
 * -EPROTO if its length is not between `header_bytes` and `max_bytes`.
 */
int bb_record_frame(const void *bytes, size_t available, size_t header_bytes, size_t max_bytes);

/*
 * Checks a framed request and splits its payload. Returns 0, -ENOSYS for an unknown operation, or -EINVAL.
 */
int bb_request_decode(const struct bb_request *request, const void *payload, struct bb_payload *parts);

/*
 * The checksum of `size` bytes that belong at `offset` in a file: the CRC32C of the list of the CRC32Cs of
 * their part of each block. It lets one pass over the data serve both the wire and the store. `block_crcs`,
 * unless NULL, receives that list.
 */
uint32_t bb_checksum(const void *data, uint64_t offset, size_t size, uint32_t *block_crcs);
