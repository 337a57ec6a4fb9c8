/*
 * The QoS plugin: a job's virtual bdev on any base bdev. All that stand on one base share it by the policy.
 * It runs in any SPDK application that links this folder, lib/fairshare and lib/util. On the application
 * thread.
 */
#pragma once

#include "bdev/fairshare/tenant.h"

struct vbdev_fairshare_options {
	char name[FAIRSHARE_NAME_MAX + 1];
	char base_bdev_name[256];
	char job[FAIRSHARE_NAME_MAX + 1];
	/* The part of the base that it shows. A size of 0 means all the rest. */
	uint64_t offset_bytes;
	uint64_t size_bytes;
};

extern const struct tenant_backend vbdev_fairshare_backend;

int vbdev_fairshare_create(const struct vbdev_fairshare_options *options, struct bb_error *error);
