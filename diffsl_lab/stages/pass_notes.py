"""What each stage and pass does, in a sentence."""

OUR_STAGES = {
    "Lowering": "Each block becomes a loop over just the entries that can be non-zero; constants"
    " are already worked out, and what depends only on inputs runs beforehand.",
    "Derivative": "Each loop now also stores its partial derivatives, and new loops ",
    "Fusion": "Small loops are written out and loops of one length share a body, so that values"
    " stay in registers and equal work is done once.",
    "LLVM IR": "The loops are written in LLVM's language, four lanes wide where they can be, with"
    " each value assigned once.",
    "Assembly": "The machine instructions are printed in the target's own notation.",
}
# How the sentence of "Derivative" ends.
DERIVATIVE_ENDINGS = {
    "jvp": "carry a change of the arguments forwards through them.",
    "vjp": "carry a weight on the result backwards through them.",
    "jacobian": "multiply them into the entries of the sparse matrix.",
}
# By a pattern for the pass's name. The first that matches counts.
LLVM_PASSES = {
    "FunctionAttrs": "Notes facts about functions and their arguments, such as that one is only"
    " read, for later passes to use.",
    "EarlyCSE": "Reuses a value that was already computed or loaded, in one quick walk.",
    "SCCP": "Follows constants through the code, and drops branches that they decide.",
    "GlobalOpt": "Simplifies what belongs to the whole module, such as how functions are called.",
    "GlobalDCE": "Deletes functions and constants that nothing refers to.",
    "InstCombine": "Rewrites short runs of instructions into fewer, or into a standard form.",
    "InstSimplify": "Replaces an instruction by a value that exists already, as x + 0 by x.",
    "SimplifyCFG": "Joins blocks that always follow each other, and removes needless branches.",
    "Inliner": "Puts the body of a small function in place of each call to it.",
    "TailCallElim": "Marks the calls that need nothing of their caller's stack.",
    "Reassociate": "Puts operands in a standard order, so that equal expressions look equal; it"
    " never regroups our floating-point sums.",
    "JumpThreading": "Sends a branch straight to where a later test is bound to lead.",
    "CorrelatedValue|ConstraintElim": "Simplifies with what the branches taken imply of a value.",
    "LoopSimplify|LCSSA": "Gives each loop the standard entry and exits that loop passes expect.",
    "LoopRotate": "Moves a loop's test from its top to its bottom.",
    "LICM": "Moves work that is the same in every round out of its loop.",
    "IndVarSimplify": "Rewrites a loop's counters and its exit test in a standard form.",
    "LoopIdiom|MemCpyOpt": "Turns copies and fills into calls of memcpy and memset.",
    "LoopDeletion": "Removes a loop that has no effect, or that runs only once.",
    "Unswitch": "Moves a test that never changes out of its loop.",
    "Unroll": "Repeats a loop's body, in whole or in part, to save tests and jumps.",
    "LoopVectorize": "Makes a loop that we left scalar work on several entries at once.",
    "SLPVectorizer": "Packs neighbouring scalar operations of one kind into a vector operation.",
    "VectorCombine": "Removes needless moves between vectors and their lanes.",
    "GVN": "Finds values and loads that must be equal, across blocks, and keeps one of each.",
    "DSE": "Deletes stores that are overwritten before anything reads them.",
    "DCE|dead": "Deletes instructions whose results are never used.",
    "SROA|Promote": "Keeps local variables in registers in place of memory.",
    "InferAlignment": "Notes how well each load and store is known to be aligned.",
    "Instruction Selection": "Chooses the target's instructions, with as many virtual registers"
    " as it likes, after simplifying the loops' address arithmetic.",
    "finalize-isel|pseudo": "Replaces placeholders by real instructions.",
    "machine-cse": "Reuses machine instructions that compute the same value.",
    "sink": "Moves an instruction down to the only branch that needs it.",
    "peephole|combiner": "Replaces a few neighbouring instructions by cheaper ones.",
    "livevars|liveintervals|Live Range": "Works out from where to where each value is needed.",
    "phi-node": "Turns each choice by the way a block was entered into copies on those ways.",
    "twoaddress": "Adds copies for instructions that overwrite one of their operands.",
    "coalescer": "Removes copies, by giving both sides one register.",
    "sched": "Reorders instructions, to hide their delays and to need fewer registers.",
    "greedy|regalloc": "Chooses a real register for each value, and spills the rest to the stack.",
    "virtregrewriter": "Writes the chosen registers in place of the virtual ones.",
    "Stack Slot": "Lets values that are never needed together share a place on the stack.",
    "machine-cp": "Uses the source of a copy in place of its target, and drops the copy.",
    "prologepilog": "Adds the code that saves registers and makes room on the stack.",
    "branch-folder|Tail Dup|block-placement": "Lays out the blocks so that fewer jumps are taken.",
    "vzeroupper": "Clears the upper halves of vector registers, which would slow down callers.",
    "evex": "Uses the shorter encoding of an instruction, where there is one.",
    "domain|false-deps|fixup": "Swaps instructions for equivalents that this processor prefers.",
    "ldst|load / store": "Pairs neighbouring loads and stores into single instructions.",
    "Implicit Definitions": "Marks the values whose contents do not matter.",
    "Coloring": "Lets values that are never needed together share one variable.",
    "stackify|CFG Sort|Explicit Locals": "Arranges the code for the stack machine of WebAssembly.",
}
