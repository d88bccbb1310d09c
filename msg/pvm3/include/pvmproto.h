/* The numbers of PVM 3.4's own messages, for programs that name them. farside's daemon has a
 * protocol of its own, and takes none of these. */
#ifndef FARSIDE_PVMPROTO_H
#define FARSIDE_PVMPROTO_H

#define TDPROTOCOL 1318
#define SDPROTOCOL 4302

/* From tasks to the daemon */
#define TM_FIRST ((int)0x80010001)
enum {
    TM_CONNECT = TM_FIRST, TM_CONN2, TM_EXIT, TM_ADDHOST, TM_DELHOST, TM_CONFIG, TM_MSTAT, TM_HALT,
    TM_TICKLE, TM_SPAWN, TM_PSTAT, TM_SENDSIG, TM_TASK, TM_MCA, TM_NOTIFY, TM_DB, TM_SCHED,
    TM_TASKER, TM_HOSTER, TM_TRACER, TM_HOSTSYNC, TM_SETOPT, TM_GETOPT, TM_CONTEXT, TM_SHMCONN,
    TM_LAST = TM_SHMCONN
};

/* Between tasks */
#define TC_FIRST ((int)0x80030001)
enum {
    TC_CONREQ = TC_FIRST, TC_CONACK, TC_TASKEXIT, TC_NOOP, TC_OUTPUT, TC_SETTRACE, TC_SETTMASK,
    TC_SETTRCBUF, TC_SETTRCOPT, TC_SHMAT, TC_OUTPUTX, TC_SIBLINGS, TC_LAST = TC_SIBLINGS
};

/* With resource managers, hosters and taskers */
#define SM_FIRST ((int)0x80040001)
enum {
    SM_SPAWN = SM_FIRST, SM_EXEC, SM_EXECACK, SM_TASK, SM_CONFIG, SM_ADDHOST, SM_DELHOST, SM_ADD,
    SM_ADDACK, SM_NOTIFY, SM_TASKX, SM_HOSTX, SM_HANDOFF, SM_SCHED, SM_STHOST, SM_STHOSTACK,
    SM_STTASK, SM_LAST = SM_STTASK
};

/* In place of a length, in the messages that carry a task's output */
#define TO_EOF 0
#define TO_SPAWN (-1)
#define TO_NEW (-2)

#define BASECONTEXT 0
#define SYSCTX_TC 0x7ffff
#define SYSCTX_TM 0x7fffe

#endif
