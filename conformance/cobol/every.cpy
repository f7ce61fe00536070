       01  EVERY.
           05  TEXT-X      PIC X(6).
           05  TEXT-A      PIC A(3).
           05  TEXT-RIGHT  PIC X(5) JUSTIFIED RIGHT.
           05  EDITED      PIC $ZZ,ZZ9.99CR.
           05  PLAIN       PIC 9(3)V9.
           05  TRAIL       PIC S9(3).
           05  LEAD        PIC S9(3) SIGN LEADING.
           05  SEPARATE-SIGNS SIGN TRAILING SEPARATE.
               10  TRAIL-SEP   PIC S9V99.
               10  LEAD-SEP    PIC S99 SIGN IS LEADING SEPARATE.
           05  THOUSANDS   PIC 99PPP.
           05  TINY        PIC SVPP99.
           05  PACK-EVEN   PIC 9(4) PACKED-DECIMAL.
           05  PACK-LONG   PIC S9(22)V9(9) COMP-3.
           05  FILLER      PIC X(2).
           05  HALF        PIC S9(4) COMP SYNC.
           05  FLAG        PIC X.
               88  IS-NUMBER   VALUE 'N' THRU 'P'.
           05  FULL-WORD   PIC S9(7)V99 COMP-4 SYNC.
           05  DOUBLE-WORD PIC 9(18) BINARY.
           05  NATIVE-HALF PIC 9(4) COMP-5.
           05  SHORT-FLOAT COMP-1.
           05  LONG-FLOAT  COMP-2.
           05  AS-TEXT     PIC X(4).
           05  AS-NUMBER   REDEFINES AS-TEXT PIC S9(7) COMP-3.
           05  ROWS        OCCURS 2.
               10  CELL    PIC 9 OCCURS 2 INDEXED BY CELL-INDEX.
           05  ITEM-COUNT  PIC 99.
           05  ITEM        PIC S9(3) COMP-3
                           OCCURS 1 TO 5 DEPENDING ON ITEM-COUNT.
       66  TEXTS RENAMES TEXT-X THRU TEXT-A.
