(* One output of a loop. NOT RUN ON REAL HARDWARE: review and test it on your own system. *)
FUNCTION_BLOCK PlantgateSetpoint
VAR_INPUT
    RemoteSP : REAL;                (* written by the gateway *)
    LocalSP : REAL;                 (* the fallback: WorkingSP itself to hold, a PI's output, or a safe value *)
    InControl : BOOL;
    Take : BOOL := TRUE;            (* with several outputs: all are finite, and the commit tag has changed *)
    LowLimit : REAL;
    HighLimit : REAL;
END_VAR
VAR_IN_OUT
    WorkingSP : REAL;
END_VAR
VAR_OUTPUT
    WindupLow : BOOL;
    WindupHigh : BOOL;
END_VAR
VAR
    Finite : BOOL;
    Wanted : REAL;
END_VAR

(* Both comparisons are false for NaN under IEEE 754. If your PLC has its own validity test, use that. *)
Finite := RemoteSP > -1.0E30 AND RemoteSP < 1.0E30;

IF NOT InControl THEN
    Wanted := LocalSP;
ELSIF Finite AND Take THEN
    Wanted := RemoteSP;
ELSE
    Wanted := WorkingSP;
END_IF;

(* A limit stops a move outwards, but never makes a move itself: tightening one gives no bump. *)
WorkingSP := LIMIT(MIN(LowLimit, WorkingSP), Wanted, MAX(HighLimit, WorkingSP));

WindupLow := WorkingSP <= LowLimit;
WindupHigh := WorkingSP >= HighLimit;

END_FUNCTION_BLOCK
